package doctor

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"strings"

	"nodeagent/internal/config/kube"
	"nodeagent/internal/etcd"
	"nodeagent/internal/host/facts"
	"nodeagent/internal/host/release"
	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/text/pattern"
)

// processor returns an ELF file's e_machine, or "" for any other file.
func (e *imageExam) processor(program string) string {
	header, _ := e.root.ReadAtMost(program, 20) // then it is no ELF file
	if len(header) < 20 || !bytes.HasPrefix(header, []byte("\x7fELF")) {
		return ""
	}
	return string(header[18:])
}

// missing returns the programs that are in none of the directories, and reports those that could not run.
func (e *imageExam) missing(names []string, dirs ...string) string {
	own := e.processor(facts.Find(e.root, "systemctl", facts.BinDirs()...))
	var absent []string
	for _, name := range names {
		program := facts.Find(e.root, name, dirs...)
		info, err := e.root.Stat(program)
		switch theirs := e.processor(program); {
		case program == "" || err != nil:
			absent = append(absent, name)
		case info.Mode()&0o111 == 0:
			e.problem("programs", "chmod +x "+program, "%s is not executable", program)
		case own != "" && theirs != "" && theirs != own:
			e.problem("programs", "install the build for the image's architecture",
				"%s is for another processor than the image's systemd", program)
		}
	}
	return strings.Join(absent, ", ")
}

func (e *imageExam) systemPrograms() {
	dirs := append([]string{e.Software.BinDir}, facts.BinDirs()...)
	required := []string{
		"nodeagent", "systemctl", "containerd", "containerd-shim-runc-v2", "ctr", "runc", "nft", "iptables",
	}
	if names := e.missing(required, dirs...); names != "" {
		e.problem("programs", "install their packages", "the image lacks %s", names)
	}
	if names := e.missing([]string{"modprobe"}, dirs...); names != "" {
		e.warning("programs", "install kmod, unless the kernel has overlay, br_netfilter and nf_conntrack built in",
			"the image lacks %s", names)
	}
	if names := e.missing([]string{"blkid", "mkfs.ext4", "mdadm"}, dirs...); names != "" {
		e.warning("disk-tools",
			"install them if instances have a master disk or local SSDs; mdadm only stripes several SSDs",
			"the image lacks %s", names)
	}
	if e.missing([]string{"etcd"}, dirs...) != "" {
		e.warning("control-plane", "install it, unless the image is only for nodes", "a master needs etcd")
	} else if tools := etcd.RestoreTools(); e.missing(tools, dirs...) == strings.Join(tools, ", ") {
		e.problem("restore", "install one; on Debian it is in the package etcd-client",
			"the image has etcd, and nodeagent restore needs %s", strings.Join(tools, " or "))
	}
}

func (e *imageExam) kubernetes(ctx context.Context) {
	if len(e.Software.Kubernetes.Mirrors) > 0 { // each instance downloads its own
		return
	}
	dirs := append(facts.BinDirs(), release.Kubernetes.Current())
	if e.Software.BinDir != "" {
		dirs = []string{e.Software.BinDir}
	}
	nodes := release.Programs(false)
	masters := slices.DeleteFunc(release.Programs(true), func(name string) bool { return slices.Contains(nodes, name) })
	if e.Node.NoProxy {
		nodes = []string{string(kube.Kubelet)}
	}
	if names := e.missing(nodes, dirs...); names != "" {
		e.problem("programs", "put them in "+dirs[0]+", or set SERVER_BINARY_TAR_URL in the image's defaults",
			"the image lacks %s", names)
	}
	if names := e.missing(masters, dirs...); names != "" {
		e.warning("control-plane", "put them in "+dirs[0]+", unless the image is only for nodes",
			"a master needs %s", names)
	}
	e.skew(ctx, dirs)
}

// skew allows none between minor versions, as the agent writes every component's flags for the kubelet's.
func (e *imageExam) skew(ctx context.Context, dirs []string) {
	var kubelet kube.Version
	for _, c := range kube.Components() {
		program := facts.Find(e.root, string(c), dirs...)
		if program == "" {
			continue
		}
		v, err := versionOf(ctx, e.root, program)
		switch {
		case err != nil && e.root.Live():
			e.problem("version", "install it again", "%s does not tell its version: %v", program, err)
		case err != nil:
			e.warning("version", "run doctor --image on the builder, where it can be asked",
				"cannot tell the version of %s: %v", program, err)
		case v.Minor < kube.Oldest.Minor:
			e.problem("version", "install "+kube.Oldest.Text+" or later", "%s is %s, which is too old", program, v)
		case c == kube.Kubelet:
			kubelet = v
			if v.Minor > kube.Newest.Minor {
				e.warning("version", "try one instance first, or take a newer nodeagent",
					"%s is %s, and this agent knows the flags of releases up to %s", program, v, kube.Newest)
			}
		case kubelet.Minor != 0 && v.Minor != kubelet.Minor:
			e.problem("version-skew", "take all the programs from one release",
				"%s is %s, but the kubelet is %s", program, v, kubelet)
		}
	}
}

func versionOf(ctx context.Context, root rootfs.FS, program string) (kube.Version, error) {
	if root.Live() {
		return new(facts.Versions).Of(ctx, program)
	}
	file, err := root.Open(program)
	if err != nil {
		return kube.Version{}, err
	}
	defer file.Close()
	return stampedVersion(file)
}

var stamp = pattern.Lazy(`^\x00(v1\.\d+\.\d+(?:[-+][\w.+-]+)?)\x00`)

// stampedVersion finds the version without running the program. Go packs
// ordinary strings end to end, but one that the linker sets stands between NULs.
func stampedVersion(r io.Reader) (kube.Version, error) {
	const overlap = 128
	found := ""
	buffer := make([]byte, 1<<20)
	for kept := 0; ; kept = copy(buffer, buffer[len(buffer)-overlap:]) {
		n, err := io.ReadFull(r, buffer[kept:])
		for rest := buffer[:kept+n]; ; rest = rest[1:] {
			i := bytes.Index(rest, []byte("\x00v1."))
			if i < 0 {
				break
			}
			rest = rest[i:]
			m := stamp().FindSubmatch(rest[:min(overlap, len(rest))])
			if m == nil {
				continue
			}
			if found != "" && found != string(m[1]) {
				return kube.Version{}, errors.New("it names more than one")
			}
			found = string(m[1])
		}
		switch ended := errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF); {
		case ended && found == "":
			return kube.Version{}, errors.New("it names none")
		case ended:
			return kube.ParseVersion(found)
		case err != nil:
			return kube.Version{}, err
		}
	}
}
