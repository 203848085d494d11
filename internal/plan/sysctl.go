package plan

import (
	"maps"
	"slices"
	"strconv"
	"strings"
)

// SysctlOrder returns the names in the order in which they are set. Forwarding comes last,
// since it makes the kernel drop an advertised default route unless accept_ra is 2 by then.
func SysctlOrder(sysctls map[string]string) []string {
	const last = "net.ipv6.conf.all.forwarding"
	names := slices.Sorted(maps.Keys(sysctls))
	if i := slices.Index(names, last); i >= 0 {
		names = append(slices.Delete(names, i, i+1), last)
	}
	return names
}

// SysctlFloors are the limits that the agent raises but never lowers. The kernel's defaults are
// exhausted by a few dozen pods.
func SysctlFloors() map[string]string {
	return map[string]string{"fs.inotify.max_user_instances": "8192", "fs.inotify.max_user_watches": "524288"}
}

// KubeletsSysctls are the sysctls that a kubelet sets itself. With protectKernelDefaults, it requires them instead.
func KubeletsSysctls() map[string]string {
	return map[string]string{
		"vm.overcommit_memory": "1", "vm.panic_on_oom": "0", "kernel.panic": "10", "kernel.panic_on_oops": "1",
		"kernel.keys.root_maxkeys": "1000000", "kernel.keys.root_maxbytes": "25000000",
	}
}

// SysctlMet reports whether a sysctl's value satisfies the planned value.
func SysctlMet(name, value, planned string) bool {
	have, _ := strconv.Atoi(value) // 0 if the kernel lacks it
	least, _ := strconv.Atoi(planned)
	if floor, err := strconv.Atoi(SysctlFloors()[name]); err == nil && least >= floor { // else the user has lowered it
		return have >= least
	}
	return slices.Equal(strings.Fields(value), strings.Fields(planned))
}

// A dot within a part, as in the name of a VLAN's interface, is written as a slash.
var sysctlSpelling = strings.NewReplacer(".", "/", "/", ".")

const sysctlDir = "/proc/sys/"

// SysctlPath returns a sysctl's file.
func SysctlPath(name string) string { return sysctlDir + sysctlSpelling.Replace(name) }

// SysctlName returns the sysctl of a file.
func SysctlName(path string) string {
	return sysctlSpelling.Replace(strings.TrimPrefix(path, sysctlDir))
}

// Uplinks match the names of a VM's own interfaces, and not those that add-ons make for pods.
func Uplinks() []string { return []string{"en[opsxX]*", "eth*"} }
