package lab

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"nodeagent/test/fakecloud"
	"nodeagent/test/tools"
)

// Spec describes a VM to launch.
type Spec struct {
	Name string
	// Cloud is GCE by default, and Kubernetes tools.Current.
	Cloud, Kubernetes string
	UserData          string
	// Identity is its role or its service account.
	Identity string
	// Image is only what its cloud calls that.
	Image string
	// Address is the last number of its IP address. By default it is the next free one.
	Address int
	// Files are put on its disk before it boots. One of Kubernetes' binaries may be Absent.
	Files map[string]string
	// Disks maps a name under /dev/disk/by-id to a loop device.
	Disks map[string]string
	// Daemon leaves nodeagent.service enabled.
	Daemon bool
	// LabPrograms gives it haproxy, busybox and a registry, which the image does not have.
	LabPrograms bool
	// LateNetwork has it start with no address and no route, until Lease is called.
	LateNetwork bool

	// plain is a root to boot in place of the image.
	plain string
}

// Absent leaves one of Kubernetes' binaries out, if it is that binary's text in Spec.Files.
const Absent = "\x00absent"

// Host is a VM.
type Host struct {
	Name, IP string
	Metadata *fakecloud.Instance
	// MetadataURL also serves Metadata, for a test of --metadata-url or a program on the switch.
	MetadataURL string

	lab     *Lab
	machine machine
	net     *netns
	init    *exec.Cmd

	lateNetwork bool
}

// Launch makes a host and boots it.
func (l *Lab) Launch(spec Spec) (*Host, error) {
	l.mu.Lock()
	serial := len(l.hosts)
	h := &Host{Name: spec.Name, IP: subnet + strconv.Itoa(cmp.Or(spec.Address, firstHost+serial)), lab: l}
	h.lateNetwork = spec.LateNetwork
	l.hosts = append(l.hosts, h)
	l.mu.Unlock()
	h.Metadata = fakecloud.New(cmp.Or(spec.Cloud, fakecloud.GCE), fakecloud.Data{
		Name: spec.Name, IP: h.IP, Serial: serial + 1, UserData: spec.UserData, Identity: spec.Identity,
		Image: spec.Image,
	})
	l.Account.Add(h.Metadata)
	var err error
	h.MetadataURL, err = l.Serve(h.Metadata)
	if err != nil {
		return nil, err
	}
	binds, err := l.image.binds(l.ctx, cmp.Or(spec.Kubernetes, tools.Current))
	if err == nil {
		err = leaveOutAbsent(binds, spec.Files)
	}
	if err != nil {
		return nil, err
	}
	h.machine = machine{
		Dir: filepath.Join(l.Dir, fmt.Sprintf("%d-%s", serial, spec.Name)), Layers: l.image.layers(spec.plain),
		Binds: binds, DMI: h.Metadata.DMI(), Disks: maps.Clone(spec.Disks),
	}
	if err := h.makeDisk(spec); err != nil {
		return nil, err
	}
	l.onClose(h.Kill)
	return h, h.Start()
}

// leaveOutAbsent binds a directory's files one by one if one of them is to be absent.
func leaveOutAbsent(binds, files map[string]string) error {
	for path, text := range files {
		if text != Absent {
			continue
		}
		if dir := filepath.Dir(path); binds[dir] != "" {
			entries, err := os.ReadDir(binds[dir])
			if err != nil {
				return err
			}
			for _, entry := range entries {
				binds[filepath.Join(dir, entry.Name())] = filepath.Join(binds[dir], entry.Name())
			}
			delete(binds, dir)
		}
		delete(binds, path)
	}
	return nil
}

func (h *Host) makeDisk(spec Spec) error {
	var id [16]byte
	rand.Read(id[:])
	files := map[string]string{
		"/etc/hostname":    h.Name + "\n",
		"/etc/machine-id":  fmt.Sprintf("%x\n", id),
		"/etc/hosts":       "127.0.0.1 localhost\n" + h.IP + " " + h.Name + "\n",
		"/etc/resolv.conf": "nameserver " + Gateway + "\n",
	}
	if h.lab.webCA != "" {
		files["/etc/ssl/certs/lab.pem"] = h.lab.webCA
	}
	maps.Copy(files, spec.Files)
	dir := h.machine.Dir
	errs := []error{
		os.MkdirAll(dir+"/work", 0o755),
		os.MkdirAll(dir+"/root", 0o755),
		os.MkdirAll(dir+"/varlib", 0o755),
		os.WriteFile(dir+"/console", nil, 0o644),
	}
	var hidden []string
	for path, text := range files {
		if text == Absent { // The image may have its own copy, under the mount.
			hidden = append(hidden, path)
		} else {
			errs = append(errs, writeFile(h.onDisk(path), text))
		}
	}
	if spec.plain == "" {
		errs = append(errs, h.lab.image.copyStore(h.lab.ctx, h.onDisk("/var/lib/containerd")))
	}
	if !spec.Daemon {
		hidden = append(hidden, "/etc/systemd/system/multi-user.target.wants/nodeagent.service")
	}
	if !spec.LabPrograms && spec.plain == "" { // a builder's disk becomes a layer of the others'
		hidden = slices.AppendSeq(hidden, maps.Values(labPrograms))
	}
	for _, path := range hidden {
		whiteout := h.onDisk(path)
		errs = append(errs, os.MkdirAll(filepath.Dir(whiteout), 0o755), syscall.Mknod(whiteout, syscall.S_IFCHR, 0))
	}
	return errors.Join(errs...)
}

// onDisk returns where a host's own file is stored. It may be used while the host is off.
func (h *Host) onDisk(path string) string {
	if rest, ok := strings.CutPrefix(path, "/var/lib/"); ok {
		return filepath.Join(h.machine.Dir, "varlib", rest)
	}
	return filepath.Join(h.machine.Dir, "upper", path)
}

func writeFile(path, text string) error {
	mode := os.FileMode(0o644)
	if strings.HasPrefix(text, "#!") {
		mode = 0o755
	}
	return errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), mode))
}

// Start powers the host on, with a network stack as fresh as a VM's.
func (h *Host) Start() (err error) {
	h.net, err = newNetns()
	if err != nil {
		return err
	}
	h.machine.Trees, err = hierarchies()
	if err != nil {
		return err
	}
	for _, tree := range h.machine.Trees {
		dir, err := tree.makeChild("nodeagent-lab-" + filepath.Base(h.lab.Dir) + "-" + filepath.Base(h.machine.Dir))
		h.machine.Cgroups = append(h.machine.Cgroups, dir)
		if err != nil {
			return err
		}
	}
	if err = h.plugIn(); err == nil && !h.lateNetwork {
		err = h.Lease()
	}
	if err != nil {
		return err
	}
	config, _ := json.Marshal(h.machine)
	first := exec.Command("/proc/self/exe")
	first.Env = []string{machineVariable + "=" + string(config)}
	log, err := os.Create(h.machine.Dir + "/init.log")
	if err != nil {
		return err
	}
	defer log.Close()
	first.Stdout, first.Stderr = log, log
	first.SysProcAttr = &syscall.SysProcAttr{
		Setsid:     true,
		Cloneflags: syscall.CLONE_NEWPID | syscall.CLONE_NEWNS | syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC,
	}
	if err := h.net.do(first.Start); err != nil {
		return err
	}
	h.init = first
	return h.awaitSystemd()
}

func (h *Host) awaitSystemd() error {
	for end := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
		// Until it has become systemd, its root is still this machine's.
		name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", h.PID()))
		_, err := os.Stat(h.Path("/run/systemd/private"))
		if err == nil && string(name) == "systemd\n" {
			// The socket exists a moment before systemd listens on it.
			if _, err = h.Run("systemctl", "start", "basic.target"); err == nil {
				return nil
			}
		}
		log, _ := os.ReadFile(h.machine.Dir + "/init.log")
		if time.Now().After(end) || strings.Contains(string(log), "booting the host:") {
			return errors.Join(fmt.Errorf("%s did not boot: %s", h.Name, log), err)
		}
	}
}

// Kill cuts the power. What the host has written stays, synced or not.
func (h *Host) Kill() error {
	var errs []error
	if h.init != nil {
		errs = append(errs, h.init.Process.Kill())
		ended := make(chan struct{})
		go func() {
			_ = h.init.Wait() // it was killed
			close(ended)
		}()
		for waiting := true; waiting; {
			select {
			case <-ended:
				waiting = false
			case <-time.After(time.Second):
				thaw(h.machine.Cgroups)
			}
		}
		errs = append(errs, h.lab.net.ip("link del "+h.port()))
	}
	if h.net != nil {
		errs = append(errs, h.net.Close())
	}
	for _, dir := range h.machine.Cgroups {
		errs = append(errs, removeCgroup(dir))
	}
	h.init, h.net, h.machine.Cgroups = nil, nil, nil
	return errors.Join(errs...)
}

// Discard cuts the power, and frees the disk.
func (h *Host) Discard() error { return errors.Join(h.Kill(), os.RemoveAll(h.machine.Dir)) }

// Reboot cuts the power and starts the host again.
func (h *Host) Reboot() error {
	if err := h.Kill(); err != nil {
		return err
	}
	return h.Start()
}

// Console returns what has been written to the serial console.
func (h *Host) Console() string {
	text, _ := os.ReadFile(h.machine.Dir + "/console") // it was made with the disk
	return string(text)
}

// Running reports whether the host is on.
func (h *Host) Running() bool { return h.init != nil }

// PID is that of the host's systemd, on this machine.
func (h *Host) PID() int { return h.init.Process.Pid }

// Path returns where this machine sees a file of the running host.
func (h *Host) Path(path string) string { return fmt.Sprintf("/proc/%d/root%s", h.PID(), path) }

// Write puts a file on the running host.
func (h *Host) Write(path, text string) error { return writeFile(h.Path(path), text) }

// Attach plugs a disk into the running host.
func (h *Host) Attach(id, device string) error {
	if h.machine.Disks == nil {
		h.machine.Disks = map[string]string{}
	}
	h.machine.Disks[id] = device
	return attach(h.Path(""), id, device)
}

// Reimage gives the host, which is off, the firmware and the identity of
// another VM, as if that had been launched from a copy of its disk.
func (h *Host) Reimage(name string, serial int) {
	h.Name = name
	h.Metadata.Update(func(d *fakecloud.Data) { d.Name, d.Serial = name, serial })
	h.machine.DMI = h.Metadata.DMI()
}

// How a command enters all of a host's namespaces, and the environment that it gets there.
var (
	nsenterFlags = []string{"-m", "-u", "-i", "-n", "-p", "-C", "-T", "-r", "-w", "--"}
	commandEnv   = []string{
		"PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME=/root", "SYSTEMD_PAGER=",
		"KUBECONFIG=/etc/kubernetes/admin.kubeconfig",
	}
)

// Command returns a command that runs on the host.
func (h *Host) Command(ctx context.Context, args ...string) *exec.Cmd {
	target := []string{"-t", strconv.Itoa(h.PID())}
	cmd := exec.CommandContext(ctx, "nsenter", slices.Concat(target, nsenterFlags, args)...)
	cmd.Env = slices.Clone(commandEnv)
	cmd.WaitDelay = time.Second
	return cmd
}

// Run runs a command on the host, and returns its output without the last line's end.
func (h *Host) Run(args ...string) (string, error) { return h.Pipe("", args...) }

// Pipe is Run with text on standard input.
func (h *Host) Pipe(stdin string, args ...string) (string, error) {
	cmd := h.Command(h.lab.ctx, args...)
	cmd.Stdin = strings.NewReader(stdin)
	out, err := tools.Output(cmd)
	return strings.TrimSuffix(out, "\n"), err
}

// Agent runs nodeagent, and returns all that it said and its exit status.
func (h *Host) Agent(args ...string) (string, int) {
	cmd := h.Command(h.lab.ctx, append([]string{"nodeagent"}, args...)...)
	out, _ := cmd.CombinedOutput()
	return string(out), cmd.ProcessState.ExitCode()
}

// Boot runs nodeagent boot, which must succeed without waiting for a route that the host has.
func (h *Host) Boot(args ...string) error {
	out, status := h.Agent(append([]string{"boot", "--timeout=4m"}, args...)...)
	if status != 0 {
		return fmt.Errorf("nodeagent boot on %s ended with %d:\n%s", h.Name, status, out)
	}
	return h.CheckNoRouteWait(out)
}
