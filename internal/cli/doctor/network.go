package doctor

import (
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"nodeagent/internal/config/settings"
	"nodeagent/internal/host/facts"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/metadata/clouds"
	"nodeagent/internal/state/store"
	"nodeagent/internal/text/pattern"
)

// sprung reports whether a program is installed that keeps alias ranges from pods, and is not told otherwise.
func (e *exam) sprung(trap *cloud.Trap) bool {
	if trap == nil || facts.Find(e.root, trap.Program, facts.BinDirs()...) == "" {
		return false
	}
	text, _ := e.root.ReadFile(trap.File) // then its default holds
	lines := trap.Setting().FindAllSubmatch(text, -1)
	return len(lines) == 0 || !strings.EqualFold(string(lines[len(lines)-1][1]), trap.Safe)
}

// dropInText returns one of systemd's configurations with its drop-ins, in the order in which they are read.
func (e *exam) dropInText(name string) string {
	files := map[string]string{"": "/etc/" + name}
	for _, top := range []string{"/usr/lib/", "/run/", "/etc/"} {
		found, _ := e.root.List(top+name+".d", "*.conf") // then there are none
		for _, file := range found {
			files[path.Base(file)] = file
		}
	}
	var text []byte
	for _, base := range slices.Sorted(maps.Keys(files)) {
		data, _ := e.root.ReadFile(files[base])
		text = append(append(text, data...), '\n')
	}
	return string(text)
}

var foreign = pattern.Lazy(`(?m)^\s*(ManageForeignRout\w+)\s*=\s*(\w+)`)

// networkd deletes the routes and rules that it has not made, at its restart or when a link flaps.
func (e *exam) networkd() {
	if !e.root.Exists("/etc/systemd/system/multi-user.target.wants/systemd-networkd.service") &&
		!e.root.Exists("/etc/netplan") {
		return
	}
	on := map[string]bool{"ManageForeignRoutes": true, "ManageForeignRoutingPolicyRules": true}
	for _, m := range foreign().FindAllStringSubmatch(e.dropInText("systemd/networkd.conf"), -1) {
		on[m[1]] = !slices.Contains([]string{"no", "false", "off", "0"}, strings.ToLower(m[2]))
	}
	if on["ManageForeignRoutes"] || on["ManageForeignRoutingPolicyRules"] {
		e.warning("networkd", "set ManageForeignRoutes=no and ManageForeignRoutingPolicyRules=no under [Network] "+
			"in a file in /etc/systemd/networkd.conf.d, as the provisioning script does",
			"systemd-networkd would delete the routes and rules of a network add-on")
	}
}

// network looks for what in the image works against the kind of network that the document has chosen.
func (e *exam) network() {
	g, err := store.Generation(e.root, e.st.Current)
	if err != nil { // the agent says so
		return
	}
	n := settings.Resolve(settings.Input{Input: g.Input, Steps: g.Steps, Now: time.Now()}).Network
	if trap := clouds.Named(g.Input.Cloud).AliasTrap; n.Aliases && e.sprung(trap) {
		e.problem("guest-agent", trap.Fix, "%s", trap.Harm)
	}
	if n.AddOn {
		e.networkd()
	}
}

func (e *imageExam) network() {
	for _, c := range clouds.All() {
		if e.sprung(c.AliasTrap) {
			e.warning("guest-agent", c.AliasTrap.Fix, "%s", c.AliasTrap.Harm)
		}
	}
	e.networkd()
}
