package node

import (
	"fmt"
	"strings"

	"nodeagent/internal/config/settings"
	"nodeagent/internal/plan"
	"nodeagent/internal/plan/step"
	"nodeagent/internal/units"
)

// ScriptFiles returns the files of the step script.
func ScriptFiles(script settings.Script) []plan.File {
	if script.Text == "" {
		return nil
	}
	file := plan.File{Path: plan.ConfigDir + "/k8s-user-script.sh", Mode: 0o700, Data: []byte(script.Text)}
	command := []string{file.Path}
	if !strings.HasPrefix(script.Text, "#!") { // as the shell of configure-vm.sh ran it
		command = []string{"bash", file.Path}
	}
	return plan.InStep(step.Script, file, units.File(plan.Script,
		units.Section{Name: "Unit", Lines: []string{"Description=k8s-user-startup-script"}},
		units.Section{Name: "Service", Lines: []string{
			"Type=oneshot", "RemainAfterExit=yes", units.Exec("ExecStart", command...),
			fmt.Sprintf("TimeoutStartSec=%dms", script.Timeout.Milliseconds()), "TimeoutStopSec=5",
			"SyslogIdentifier=k8s-user-startup-script",
		}},
	))
}
