// Package facts finds out about the machine, or about the image under --root.
// It reads files and netlink, and may run a binary to learn its version. It changes nothing.
package facts

import (
	"cmp"
	"os"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/plan"
	"nodeagent/internal/text/pattern"
)

const (
	// installed is where the packages put the agent.
	installed = "/usr/bin/nodeagent"
	// machineIDPrefix marks a MachineID that is not from the firmware.
	machineIDPrefix = "machine-id:"
)

// Facts reads the hardware and the network.
func Facts(root rootfs.FS) plan.Host {
	h := plan.Host{Agent: installed, Sysctls: sysctls(root)}
	h.ResolvConf, h.OwnResolver = resolvConf(root)
	h.Cores, h.Memory = Size(root)
	if root.Live() {
		h.CgroupV1 = cgroupV1(root)
		h.Addresses, h.MTU, _ = primaryInterface() // an MTU of 0 means that the network is not ready
		if self, err := os.Executable(); err == nil {
			h.Agent = strings.TrimSuffix(self, " (deleted)") // an upgrade has replaced the file
		}
	}
	return h
}

func cgroupV1(root rootfs.FS) bool { return !root.Exists("/sys/fs/cgroup/cgroup.controllers") }

func text(root rootfs.FS, path string) string {
	data, _ := root.ReadFile(path) // a fact that cannot be read is not known
	return strings.TrimSpace(string(data))
}

// MachineID identifies the machine, or is empty. Unlike machine-id, the
// firmware's UUID cannot be baked into an image by mistake.
func MachineID(root rootfs.FS) string {
	if uuid := text(root, "/sys/class/dmi/id/product_uuid"); strings.Trim(uuid, "0fF-") != "" {
		return "dmi:" + strings.ToLower(uuid)
	}
	if id := text(root, plan.MachineID); id != "" && id != "uninitialized" {
		return machineIDPrefix + id
	}
	return ""
}

// StartedWithin reports whether the machine is known to have been up for less than some time.
func StartedWithin(root rootfs.FS, d time.Duration) bool {
	up, known := uptime(root)
	return known && up < d
}

func uptime(root rootfs.FS) (up time.Duration, known bool) {
	seconds, _, _ := strings.Cut(text(root, "/proc/uptime"), " ")
	up, err := time.ParseDuration(seconds + "s")
	return up, err == nil
}

var (
	memTotal  = pattern.Lazy(`(?m)^MemTotal:\s+(\d+) kB`)
	processor = pattern.Lazy(`(?m)^processor\s*:`)
	stub      = pattern.Lazy(`(?m)^\s*nameserver\s+127\.0\.0\.5[34]\s*$`)
	loopback  = pattern.Lazy(`(?m)^\s*nameserver\s+(127\.|::1\b)`)
)

// Size returns the number of cores and the bytes of memory, from /proc under the root.
// An image has no /proc, so it gets the size of the machine that the agent runs on.
func Size(root rootfs.FS) (int, int64) {
	var info syscall.Sysinfo_t
	_ = syscall.Sysinfo(&info) // it fails only for a bad pointer
	return cmp.Or(cores(root), runtime.NumCPU()), cmp.Or(memory(root), int64(info.Totalram)*int64(info.Unit))
}

func cores(root rootfs.FS) int {
	return len(processor().FindAllString(text(root, "/proc/cpuinfo"), -1))
}

func memory(root rootfs.FS) int64 {
	m := memTotal().FindStringSubmatch(text(root, "/proc/meminfo"))
	if m == nil {
		return 0
	}
	kib, _ := strconv.ParseInt(m[1], 10, 64) // only digits
	return kib << 10
}

// resolvConf finds the file with the upstream name servers if the host uses a resolver on loopback,
// which a pod cannot reach. lacking reports that the host uses one, and that there is no such file.
func resolvConf(root rootfs.FS) (upstream string, lacking bool) {
	const resolved = "/run/systemd/resolve/resolv.conf"
	own := text(root, "/etc/resolv.conf")
	target, _ := root.Readlink("/etc/resolv.conf") // in an image, the link's target does not exist until boot
	switch {
	case stub().MatchString(own), strings.HasSuffix(target, "/stub-resolv.conf"):
		return resolved, false
	case !loopback().MatchString(own):
		return "", false
	}
	for _, file := range []string{"/run/NetworkManager/no-stub-resolv.conf", "/run/dnsmasq/resolv.conf", resolved} {
		if servers := text(root, file); strings.Contains(servers, "nameserver") && !loopback().MatchString(servers) {
			return file, false
		}
	}
	return "", true
}

// sysctls reads the kernel settings that a plan depends on.
func sysctls(root rootfs.FS) map[string]string {
	if !root.Live() && !root.Exists("/proc/sys") {
		return nil
	}
	values := map[string]string{}
	for name := range plan.SysctlFloors() {
		values[name] = text(root, plan.SysctlPath(name))
	}
	for _, pattern := range plan.Uplinks() {
		interfaces, _ := root.List("/proc/sys/net/ipv6/conf", pattern) // on an error, assume no IPv6
		for _, dir := range interfaces {
			values[plan.SysctlName(dir+"/accept_ra")] = text(root, dir+"/accept_ra")
		}
	}
	return values
}
