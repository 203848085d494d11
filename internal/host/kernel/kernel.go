// Package kernel loads modules into the running kernel and sets its sysctls. It touches /proc, /sys and modprobe.
package kernel

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"nodeagent/internal/host/command"
	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/plan"
)

// builtIn maps a module to a sign that the kernel has it built in.
var builtIn = map[string]string{
	"br_netfilter": "/proc/sys/net/bridge",
	"nf_conntrack": "/proc/sys/net/netfilter/nf_conntrack_max",
}

func hasModule(name string) bool {
	const live = rootfs.FS("")
	return live.Exists("/sys/module/"+name) || live.Exists(builtIn[name]) ||
		strings.Contains(text("/proc/filesystems")+"\n", "\t"+name+"\n")
}

// Prepare loads the modules and sets the sysctls that the running kernel
// lacks. It returns an error for each one that failed; none of them has to stop a boot.
func Prepare(ctx context.Context, modules []string, sysctls map[string]string) []error {
	var faults []error
	for _, name := range slices.DeleteFunc(slices.Clone(modules), hasModule) {
		if _, err := command.Run(ctx, "modprobe", name); err != nil {
			faults = append(faults, fmt.Errorf("the kernel module %s is not loaded: %w", name, err))
		}
	}
	for _, name := range plan.SysctlOrder(sysctls) {
		if plan.SysctlMet(name, Sysctl(name), sysctls[name]) {
			continue
		}
		if err := os.WriteFile(plan.SysctlPath(name), []byte(sysctls[name]), 0o644); err != nil {
			faults = append(faults, fmt.Errorf("the sysctl %s is not set: %w", name, err))
		}
	}
	return faults
}

// Sysctl returns the running kernel's value, or "".
func Sysctl(name string) string { return text(plan.SysctlPath(name)) }

// text reads a file of /proc or /sys. An unreadable file counts as empty.
func text(path string) string {
	data, _ := os.ReadFile(path)
	return strings.TrimSpace(string(data))
}
