package facts

import (
	"strings"

	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/plan"
)

// Fallback is a fact that could not be read from the host.
type Fallback struct {
	// Fact names it, Reason says why it is unknown, and Instead says what the agent does about that.
	Fact, Reason, Instead string
}

// Fallbacks returns the facts that a running host did not supply. host is what a plan was rendered with.
// It makes no sense for an image, which has none of them.
func Fallbacks(root rootfs.FS, host plan.Host) (taken []Fallback) {
	add := func(unknown bool, fact, reason, instead string) {
		if unknown {
			taken = append(taken, Fallback{fact, reason, instead})
		}
	}
	_, uptimeKnown := uptime(root)
	machine := MachineID(root)
	add(cores(root) == 0, "cores", "/proc/cpuinfo lists no processor", "counting the cores that the agent may use")
	add(memory(root) == 0, "memory", "/proc/meminfo has no MemTotal", "using the total from sysinfo(2)")
	add(!uptimeKnown, "uptime", "/proc/uptime cannot be read", "not waiting for the network")
	add(strings.HasPrefix(machine, machineIDPrefix), "machine ID", "the firmware has no UUID", "using "+plan.MachineID)
	add(machine == "", "machine ID", "the firmware has no UUID, and "+plan.MachineID+" is not set",
		"recognizing a copied disk only by the instance ID")
	add(host.MTU == 0, "MTU", "no default route is usable", "using the MTU in the instance metadata, or else 1460")
	add(len(host.Addresses) == 0, "addresses", "no default route leads to an interface with a global address",
		"using the configured addresses, or else those in the instance metadata")
	add(host.OwnResolver, "name servers", "/etc/resolv.conf names a loopback address, and no file lists its upstreams",
		"giving pods /etc/resolv.conf, unless KUBELET_CONFIG sets resolvConf")
	add(host.CgroupV1 && !root.Exists("/sys/fs/cgroup/memory"), "cgroup version",
		"/sys/fs/cgroup has neither version's memory controller", "assuming cgroup v1")
	add(Kernel(root) == "", "kernel release", "/proc/sys/kernel/osrelease cannot be read", "reporting none")
	add(Image(root) == "", "image name", "os-release has no IMAGE_ID or PRETTY_NAME",
		"reporting the image in the instance metadata, if any")
	add(host.Containerd.Major == 0, "containerd version", "the binary has no build information that names containerd",
		"inferring the version from containerd's configuration")
	add(host.Containerd.Lost, "containerd configuration", "the saved copy of the image's file is damaged",
		"starting from the file that is in use")
	return taken
}
