package lab

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"

	"nodeagent/test/tools"
)

// Container images in the lab's VM image.
const (
	PauseImage   = "lab.test/pause:1"
	BusyboxImage = "lab.test/busybox:1"
)

// distribution is what a cloud's Debian has before it is provisioned.
const distribution = "systemd,systemd-sysv,dbus,procps,mount,fdisk,cloud-init"

// labPrograms come with packages that only the lab needs. A host does not have them unless it asks.
var labPrograms = map[string]string{
	"busybox-static": "/usr/bin/busybox", "haproxy": "/usr/sbin/haproxy", "docker-registry": "/usr/bin/docker-registry",
}

var provisioned = regexp.MustCompile(`(?s)for package in (.*?) \$wanted`)

// root returns a plain Debian. A host has no link out, so it gets the provisioning
// script's packages in advance. readyMade adds Debian's containerd and etcd.
func root(ctx context.Context, readyMade bool) (string, error) {
	script, err := provisionScript(ctx)
	list := provisioned.FindStringSubmatch(script)
	if list == nil {
		return "", errors.Join(err, errors.New("the provisioning script names no packages"))
	}
	names := slices.AppendSeq(strings.Fields(strings.ReplaceAll(list[1], `\`, "")), maps.Keys(labPrograms))
	services := []string{"haproxy", "docker-registry"}
	if readyMade {
		names = append(names, "containerd", "etcd-server", "etcd-client")
		services = append(services, "etcd", "containerd")
	}
	return DebianRoot(ctx, "bookworm", distribution+","+strings.Join(slices.Sorted(slices.Values(names)), ","),
		func(dir string) error { return confine(ctx, dir, services) })
}

func provisionScript(ctx context.Context) (string, error) {
	module, err := tools.Module(ctx)
	if err != nil {
		return "", err
	}
	script, err := os.ReadFile(module + "/packaging/packer/provision.sh")
	return string(script), err
}

// Sandbox is what only a host in the lab needs: it has no registry, may not
// lower OOM scores or size the conntrack table, and shares a disk that may be full.
const Sandbox = `PAUSE_IMAGE: ` + PauseImage + `
CONTAINERD_CONFIG: |
  [plugins."io.containerd.grpc.v1.cri"]
  restrict_oom_score_adj = true
KUBE_PROXY_CONFIG: {conntrack: {maxPerCore: 0}}
EVICTION_HARD: nodefs.available<1Mi,imagefs.available<1Mi
KUBELET_TEST_ARGS: --image-gc-high-threshold=100
`

// Image is a VM image that holds the programs and no cluster's configuration.
type Image struct {
	// layer is what the provisioning script has added to base.
	base, layer string
	// store is what it has put in containerd's directory.
	store string
	// readyMade is a Debian with its own containerd and etcd, as the first release's images were.
	readyMade string
}

// Bake does what an image builder does: it boots a plain Debian, runs the
// provisioning script there, which installs the .deb, and keeps the disk.
// archives are further container images to preload.
func Bake(ctx context.Context, archives ...string) (*Image, error) {
	readyMade, err := root(ctx, true)
	i := &Image{base: readyMade, readyMade: readyMade}
	if err == nil && tools.Full {
		i.base, err = root(ctx, false)
	}
	if err != nil {
		return nil, err
	}
	l, err := New(ctx, i)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(i.fill(l, archives), l.Close()); err != nil {
		return nil, errors.Join(err, i.Close())
	}
	return i, nil
}

// Close removes the image.
func (i *Image) Close() error { return errors.Join(os.RemoveAll(i.layer), os.RemoveAll(i.store)) }

// copyStore gives a host containerd's directory. It changes only its databases in place, so the rest is shared.
func (i *Image) copyStore(ctx context.Context, to string) error {
	_, err := tools.Run(ctx, "sh", "-ec", `cp -alT "$0" "$1"; cd "$0"
		cp -a --remove-destination --parents */*.db "$1"`, i.store, to)
	return err
}

func (i *Image) fill(l *Lab, archives []string) error {
	const files = "/run/provision"
	h, err := l.builder(Spec{Name: "builder"}, i.base)
	if err != nil {
		return err
	}
	stageErr := i.Stage(l.ctx, h.Path(files))
	for _, archive := range archives {
		_, err := tools.Run(l.ctx, "cp", archive, h.Path(files+"/images"))
		stageErr = errors.Join(stageErr, err)
	}
	if err := errors.Join(stageErr, h.Write(files+"/kube-env.d/10-sandbox.yaml", Sandbox)); err != nil {
		return err
	}
	variables, err := Releases(l.ctx, h.Path(""), files)
	if err == nil {
		_, err = h.Run(slices.Concat([]string{"env", "EXTRA_PACKAGES="}, variables,
			[]string{"PAUSE_IMAGE=" + PauseImage, files + "/provision.sh", files})...)
	}
	if err != nil {
		return err
	}
	if err := h.Kill(); err != nil {
		return err
	}
	i.layer, i.store = l.Dir+"-image", l.Dir+"-store"
	return errors.Join(os.RemoveAll(h.onDisk("/var/log")), os.Rename(h.onDisk("/"), i.layer),
		os.Rename(h.onDisk("/var/lib/containerd"), i.store))
}

// Stage fills a directory with the provisioning script and what it takes: the
// .deb, and the lab's container images.
func (i *Image) Stage(ctx context.Context, dir string) error {
	script, scriptErr := provisionScript(ctx)
	busybox, busyboxErr := os.ReadFile(i.base + "/usr/bin/busybox")
	applets, appletsErr := tools.Run(ctx, i.base+"/usr/bin/busybox", "--list")
	_, debErr := tools.BuildPackage(ctx, "deb", dir)
	return errors.Join(scriptErr, busyboxErr, appletsErr, debErr,
		writeFile(dir+"/provision.sh", script),
		writeFile(dir+"/images/lab.tar", string(containerImages(busybox, strings.Fields(applets)))),
	)
}

// Builder launches a host that has only ready-made programs, and on which dpkg works.
func (l *Lab) Builder(spec Spec) (*Host, error) {
	spec.Kubernetes = tools.ReadyMade
	return l.builder(spec, l.image.readyMade)
}

func (l *Lab) builder(spec Spec, root string) (*Host, error) {
	spec.plain, spec.Daemon = root, true // there is no link to hide
	h, err := l.Launch(spec)
	if err != nil {
		return nil, err
	}
	// A host starts with an empty /var/lib.
	_, err = tools.Run(l.ctx, "cp", "--archive", root+"/var/lib/dpkg", h.onDisk("/var/lib/"))
	return h, err
}

// layers returns what lies under a host's own disk, the top first.
func (i *Image) layers(plain string) []string {
	if plain != "" {
		return []string{plain}
	}
	return []string{i.layer, i.base}
}

// binds returns the large programs, which are mounted and not copied.
func (i *Image) binds(ctx context.Context, version string) (map[string]string, error) {
	current, err := tools.Kubernetes(ctx, tools.Current)
	if err != nil {
		return nil, err
	}
	dir, err := tools.Kubernetes(ctx, version)
	return map[string]string{"/opt/kubernetes/bin": dir, "/usr/local/bin/kubectl": current + "/kubectl"}, err
}

// DebianRoot returns a root with some packages. It is made, and finished, once.
func DebianRoot(ctx context.Context, release, packages string, finish func(dir string) error) (string, error) {
	return tools.Cached(fmt.Sprintf("%s-%.4x", release, sha256.Sum256([]byte(packages))), func(dir string) error {
		args := []string{"mmdebstrap", "--quiet", "--mode=root", "--variant=essential", "--include=" + packages}
		for _, unneeded := range []string{"doc", "locale"} {
			args = append(args, "--dpkgopt=path-exclude=/usr/share/"+unneeded+"/*")
		}
		bootstrap := exec.CommandContext(ctx, args[0], append(args[1:], release, dir)...)
		// This machine's own mirror serves, if the machine has Debian 12.
		for _, sources := range []string{"/etc/apt/sources.list.d/debian.sources", "/etc/apt/sources.list"} {
			if text, _ := os.ReadFile(sources); bytes.Contains(text, []byte("bookworm")) {
				bootstrap.Args = append(bootstrap.Args, "-")
				bootstrap.Stdin = bytes.NewReader(bytes.ReplaceAll(text, []byte("bookworm"), []byte(release)))
				break
			}
		}
		if _, err := tools.Output(bootstrap); err != nil {
			return err
		}
		return finish(dir)
	})
}

// confine makes a root fit to boot in the lab.
func confine(ctx context.Context, dir string, services []string) error {
	_, disableErr := tools.Run(ctx, append([]string{"chroot", dir, "systemctl", "disable"}, services...)...)
	// These would reach past a host's namespaces, to this machine.
	_, maskErr := tools.Run(ctx, "chroot", dir, "systemctl", "mask", "systemd-binfmt.service", "systemd-sysctl.service",
		"systemd-modules-load.service", "systemd-pstore.service", "systemd-logind.service", "console-getty.service",
		"getty-static.service", "fstrim.timer", "e2scrub_all.timer", "e2scrub_reap.service")
	return errors.Join(disableErr, maskErr, writeFile(dir+"/etc/resolv.conf", ""), writeFile(dir+"/etc/machine-id", ""),
		writeFile(dir+"/etc/cloud/cloud-init.disabled", ""))
}
