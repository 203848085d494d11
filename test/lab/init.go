package lab

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"
)

const machineVariable = "NODEAGENT_LAB_MACHINE"

// machine is what a host's first process needs to become its systemd.
type machine struct {
	Dir     string
	Layers  []string
	Binds   map[string]string // read-only, by their path inside
	Cgroups []string
	Trees   []hierarchy
	DMI     map[string]string
	// Disks maps a name under /dev/disk/by-id to a loop device.
	Disks map[string]string

	err error
}

// Init must be the first call of a program that uses the lab. In a process that
// was started as a host, it does not return.
func Init() {
	text := os.Getenv(machineVariable)
	if text == "" {
		return
	}
	runtime.LockOSThread()
	var m machine
	m.check(unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL), 0, 0, 0)) // no host outlives its lab
	m.check(json.Unmarshal([]byte(text), &m))
	m.boot()
	fmt.Fprintln(os.Stderr, "booting the host:", m.err)
	os.Exit(1)
}

func (m *machine) check(err error) { m.err = cmp.Or(m.err, err) }

// in returns a path inside the host.
func (m *machine) in(path string) string { return filepath.Join(m.Dir, "root", path) }

// mount does nothing after a failure, when the path might be this machine's own.
func (m *machine) mount(source, target, kind string, flags uintptr, options string) {
	if _, err := os.Stat(m.in(target)); err != nil && m.err == nil {
		if info, err := os.Stat(source); err == nil && flags&unix.MS_BIND != 0 && !info.IsDir() {
			m.write(target, "")
		} else {
			m.check(os.MkdirAll(m.in(target), 0o755))
		}
	}
	if m.err != nil {
		return
	}
	if err := unix.Mount(source, m.in(target), kind, flags, options); err != nil {
		m.err = fmt.Errorf("mounting %s: %w", target, err)
	}
}

func (m *machine) readOnly(target string) {
	m.mount("", target, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, "")
}

func (m *machine) write(path, text string) {
	if m.err == nil {
		m.check(os.MkdirAll(filepath.Dir(m.in(path)), 0o755))
		m.check(os.WriteFile(m.in(path), []byte(text), 0o644))
	}
}

func (m *machine) boot() {
	for _, dir := range m.Cgroups {
		m.check(os.WriteFile(dir+"/cgroup.procs", []byte("0"), 0))
	}
	m.check(unix.Unshare(unix.CLONE_NEWCGROUP))
	m.check(unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
	m.mount("overlay", "/", "overlay", 0,
		fmt.Sprintf("lowerdir=%s,upperdir=%s/upper,workdir=%[2]s/work", strings.Join(m.Layers, ":"), m.Dir))
	m.mount("tmpfs", "/run", "tmpfs", 0, "mode=755")
	// An overlay cannot carry containerd's overlays. All of /var/lib is bound,
	// so that a disk can still be mounted at containerd's own directory.
	m.mount(m.Dir+"/varlib", "/var/lib", "", unix.MS_BIND, "")
	for target, source := range m.Binds {
		m.mount(source, target, "", unix.MS_BIND, "")
		m.readOnly(target)
	}
	m.mountProc()
	m.mountSys()
	m.mountDev()
	if m.err != nil {
		return
	}
	m.check(os.Chdir(m.in("/")))
	m.check(unix.PivotRoot(".", "."))
	m.check(unix.Unmount(".", unix.MNT_DETACH))
	m.check(os.Chdir("/"))
	if m.err == nil {
		m.check(unix.Mount("", "/", "", unix.MS_REC|unix.MS_SHARED, ""))
		m.check(resetUptime())
	}
	if m.err == nil {
		// A Go program has threads, so it cannot enter a time namespace, and exec does so only since Linux 6.2.
		command := []string{"/usr/bin/nsenter", "--time=/proc/self/ns/time_for_children", "/lib/systemd/systemd"}
		m.check(unix.Exec(command[0], command, []string{"container=nodeagent-lab"}))
	}
}

// resetUptime makes a time namespace whose clocks start at zero, as a new VM's do. It sets both
// CLOCK_BOOTTIME, which /proc/uptime shows, and CLOCK_MONOTONIC, which systemd and the journal use.
func resetUptime() error {
	if err := unix.Unshare(unix.CLONE_NEWTIME); err != nil {
		return fmt.Errorf("making a time namespace: %w", err)
	}
	// The namespace belongs to this thread, and /proc/thread-self does not have the file.
	file := fmt.Sprintf("/proc/%d/timens_offsets", unix.Gettid())
	inherited, err := os.ReadFile(file) // not zero if the lab itself runs in a time namespace
	if err != nil {
		return err
	}
	clocks := map[string]int32{"monotonic": unix.CLOCK_MONOTONIC, "boottime": unix.CLOCK_BOOTTIME}
	var offsets []byte
	for line := range strings.Lines(string(inherited)) {
		var name string
		var offset, now unix.Timespec
		_, err := fmt.Sscan(line, &name, &offset.Sec, &offset.Nsec)
		if err := cmp.Or(err, unix.ClockGettime(clocks[name], &now)); err != nil {
			return fmt.Errorf("reading the clock %q: %w", name, err)
		}
		offset = unix.NsecToTimespec(offset.Nano() - now.Nano())
		offsets = fmt.Appendf(offsets, "%s %d %d\n", name, offset.Sec, offset.Nsec)
	}
	return os.WriteFile(file, offsets, 0)
}

// mountProc leaves only the network's sysctls writable, as the rest are this
// machine's. Those that the agent or a kubelet sets are covered with files, which have a kernel's defaults.
func (m *machine) mountProc() {
	m.mount("proc", "/proc", "proc", 0, "")
	m.mount(m.in("/proc/sys"), "/proc/sys", "", unix.MS_BIND, "")
	m.mount(m.in("/proc/sys/net"), "/proc/sys/net", "", unix.MS_BIND, "")
	m.readOnly("/proc/sys")
	bootID, err := os.ReadFile("/proc/sys/kernel/random/uuid")
	m.check(err)
	for path, value := range map[string]string{
		"cmdline": "", "sysrq-trigger": "", "sys/kernel/random/boot_id": strings.TrimSpace(string(bootID)),
		"sys/vm/overcommit_memory": "0", "sys/vm/panic_on_oom": "0",
		"sys/kernel/panic": "0", "sys/kernel/panic_on_oops": "0",
		"sys/fs/inotify/max_user_instances": "128", "sys/fs/inotify/max_user_watches": "8192",
		"sys/kernel/keys/root_maxkeys": "1000000", "sys/kernel/keys/root_maxbytes": "25000000",
	} {
		if _, err := os.Stat(m.in("/proc/" + path)); err == nil {
			m.write("/run/lab/"+path, value+"\n")
			m.mount(m.in("/run/lab/"+path), "/proc/"+path, "", unix.MS_BIND, "")
		}
	}
}

func (m *machine) mountSys() {
	m.mount("sysfs", "/sys", "sysfs", unix.MS_RDONLY, "")
	// The host gets firmware of its own, beside the classes that programs need.
	for name, value := range m.DMI {
		m.write("/run/lab/class/dmi/id/"+name, value+"\n")
	}
	for _, class := range []string{"net", "block"} {
		m.mount(m.in("/sys/class/"+class), "/run/lab/class/"+class, "", unix.MS_BIND, "")
	}
	m.mount(m.in("/run/lab/class"), "/sys/class", "", unix.MS_BIND|unix.MS_REC, "")
	if len(m.Trees) > 1 {
		m.mount("tmpfs", cgroupRoot, "tmpfs", 0, "mode=755")
	}
	for _, tree := range m.Trees {
		kind := "cgroup"
		if tree.Options == "" {
			kind = "cgroup2"
		}
		m.mount(kind, filepath.Join(cgroupRoot, tree.Dir), kind, 0, tree.Options)
	}
}

func (m *machine) mountDev() {
	m.mount("tmpfs", "/dev", "tmpfs", 0, "mode=755")
	m.mount("devpts", "/dev/pts", "devpts", 0, "newinstance,ptmxmode=0666,mode=620,gid=5")
	m.mount(m.Dir+"/console", "/dev/console", "", unix.MS_BIND, "")
	if m.err != nil {
		return
	}
	defer unix.Umask(unix.Umask(0))
	for name, n := range map[string][2]uint32{
		"null": {1, 3}, "zero": {1, 5}, "full": {1, 7}, "random": {1, 8}, "urandom": {1, 9}, "tty": {5, 0},
	} {
		m.check(unix.Mknod(m.in("/dev/"+name), unix.S_IFCHR|0o666, int(unix.Mkdev(n[0], n[1]))))
	}
	m.check(os.Symlink("pts/ptmx", m.in("/dev/ptmx")))
	m.check(os.Symlink("null", m.in("/dev/kmsg"))) // the kubelet opens it, and the real one is this machine's
	for id, device := range m.Disks {
		m.check(attach(m.in("/"), id, device))
	}
}

// attach does what udev would.
func attach(root, id, device string) error {
	var stat unix.Stat_t
	return cmp.Or(
		unix.Stat(device, &stat),
		unix.Mknod(root+device, unix.S_IFBLK|0o600, int(stat.Rdev)),
		os.MkdirAll(root+"/dev/disk/by-id", 0o755),
		os.Symlink("../../"+filepath.Base(device), root+"/dev/disk/by-id/"+id),
	)
}
