package facts

import (
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/plan"
)

type files = map[string]string

// machine has every fact, with a value that the agent cannot get from a fallback.
var machine = files{
	"/proc/cpuinfo":                  strings.Repeat("processor\t: 0\nmodel name\t: a processor\n\n", 771),
	"/proc/meminfo":                  "MemTotal:        1234567 kB\nMemFree:          1000 kB\n",
	"/proc/uptime":                   "12.50 20.00\n",
	"/proc/sys/kernel/osrelease":     "6.12.9-orchard\n",
	"/sys/class/dmi/id/product_uuid": "EC2A1B2C-0000-4000-8000-000000000007\n",
	"/sys/fs/cgroup/memory/tasks":    "1\n",
	"/etc/machine-id":                "0123456789abcdef0123456789abcdef\n",
	"/etc/os-release":                "PRETTY_NAME=\"Orchard Linux 3\"\n",
}

// rootWith returns machine with some files replaced. An empty text removes a file.
func rootWith(t *testing.T, changes files) rootfs.FS {
	t.Helper()
	dir, all := t.TempDir(), maps.Clone(machine)
	maps.Copy(all, changes)
	for name, text := range all {
		if text == "" {
			continue
		}
		if err := os.MkdirAll(filepath.Dir(dir+name), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(dir+name, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return rootfs.FS(dir)
}

func TestSize(t *testing.T) {
	if host := Facts(rootWith(t, nil)); host.Cores != 771 || host.Memory != 1234567<<10 {
		t.Errorf("got %d cores and %d bytes", host.Cores, host.Memory)
	}
	// On this machine, the real /proc and the fallback must agree.
	host := Facts(rootWith(t, files{"/proc/cpuinfo": "", "/proc/meminfo": ""}))
	if host.Cores != runtime.NumCPU() || cores("") < host.Cores || memory("") == 0 || host.Memory < memory("") {
		t.Errorf("the fallback is %d cores and %d bytes; /proc has %d and %d",
			host.Cores, host.Memory, cores(""), memory(""))
	}
}

func TestStartedWithin(t *testing.T) {
	root := rootWith(t, nil)
	if !StartedWithin(root, 13*time.Second) || StartedWithin(root, 12*time.Second) {
		t.Error("the uptime was not read as 12.5 seconds")
	}
	if StartedWithin(rootWith(t, files{"/proc/uptime": ""}), time.Hour) {
		t.Error("an unknown uptime counts as a recent start")
	}
}

func TestNames(t *testing.T) {
	const uuid, release = "/sys/class/dmi/id/product_uuid", "/etc/os-release"
	const fromFile = "machine-id:0123456789abcdef0123456789abcdef"
	for _, c := range []struct {
		read    func(rootfs.FS) string
		changes files
		want    string
	}{
		{MachineID, nil, "dmi:ec2a1b2c-0000-4000-8000-000000000007"},
		{MachineID, files{uuid: ""}, fromFile},
		{MachineID, files{uuid: "FFFFFFFF-FFFF-FFFF-FFFF-FFFFFFFFFFFF\n"}, fromFile},
		{MachineID, files{uuid: "", "/etc/machine-id": "uninitialized\n"}, ""},
		{Kernel, nil, "6.12.9-orchard"},
		{Image, nil, "Orchard Linux 3"},
		{Image, files{release: "PRETTY_NAME=Other\nIMAGE_ID='nodes'\nIMAGE_VERSION=7\n"}, "nodes 7"},
		{Image, files{release: "", "/usr/lib/os-release": "PRETTY_NAME=Vendor\n"}, "Vendor"},
	} {
		if got := c.read(rootWith(t, c.changes)); got != c.want {
			t.Errorf("with %v: got %q, want %q", c.changes, got, c.want)
		}
	}
}

func TestResolver(t *testing.T) {
	const own, dnsmasq = "/etc/resolv.conf", "/run/dnsmasq/resolv.conf"
	for _, c := range []struct {
		changes  files
		upstream string
		lacking  bool
	}{
		{files{own: "nameserver 192.0.2.53\n"}, "", false},
		{files{own: "nameserver 127.0.0.53\noptions edns0\n"}, "/run/systemd/resolve/resolv.conf", false},
		{files{own: "nameserver 127.0.0.1\n", dnsmasq: "nameserver 192.0.2.53\n"}, dnsmasq, false},
		{files{own: "nameserver ::1\n", dnsmasq: "nameserver 127.0.0.2\n"}, "", true},
	} {
		if host := Facts(rootWith(t, c.changes)); host.ResolvConf != c.upstream || host.OwnResolver != c.lacking {
			t.Errorf("with %v: got %q and %t", c.changes, host.ResolvConf, host.OwnResolver)
		}
	}
}

func TestCgroupVersion(t *testing.T) {
	v2 := files{"/sys/fs/cgroup/memory/tasks": "", "/sys/fs/cgroup/cgroup.controllers": "cpu memory\n"}
	if cgroupV1(rootWith(t, v2)) || !cgroupV1(rootWith(t, nil)) {
		t.Error("the versions are not told apart")
	}
}

func TestSysctls(t *testing.T) {
	const watches = "fs.inotify.max_user_watches"
	if got := Facts(rootWith(t, files{plan.SysctlPath(watches): "7654321\n"})).Sysctls[watches]; got != "7654321" {
		t.Errorf("got %q", got)
	}
}

func TestFallbacks(t *testing.T) {
	const uuid = "/sys/class/dmi/id/product_uuid"
	for _, c := range []struct {
		want    string
		changes files
		change  func(*plan.Host)
	}{
		{want: ""},
		{want: "cores", changes: files{"/proc/cpuinfo": ""}},
		{want: "memory", changes: files{"/proc/meminfo": "MemFree: 1 kB\n"}},
		{want: "uptime", changes: files{"/proc/uptime": ""}},
		{want: "machine ID", changes: files{uuid: ""}},
		{want: "machine ID", changes: files{uuid: "", "/etc/machine-id": ""}},
		{want: "cgroup version", changes: files{"/sys/fs/cgroup/memory/tasks": ""}},
		{want: "kernel release", changes: files{"/proc/sys/kernel/osrelease": ""}},
		{want: "image name", changes: files{"/etc/os-release": "ID=orchard\n"}},
		{want: "MTU", change: func(h *plan.Host) { h.MTU = 0 }},
		{want: "addresses", change: func(h *plan.Host) { h.Addresses = nil }},
		{want: "name servers", change: func(h *plan.Host) { h.OwnResolver = true }},
		{want: "containerd version", change: func(h *plan.Host) { h.Containerd.Major = 0 }},
		{want: "containerd configuration", change: func(h *plan.Host) { h.Containerd.Lost = true }},
	} {
		host := plan.Host{
			MTU: 9001, Addresses: []netip.Addr{netip.MustParseAddr("192.0.2.5")}, CgroupV1: true,
			Containerd: plan.Runtime{Major: 2},
		}
		if c.change != nil {
			c.change(&host)
		}
		var got []string
		for _, f := range Fallbacks(rootWith(t, c.changes), host) {
			got = append(got, f.Fact)
		}
		if strings.Join(got, ", ") != c.want {
			t.Errorf("got the fallbacks %q, want %q", got, c.want)
		}
	}
}
