package lab

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"nodeagent/test/tools"
)

// Container images in the lab's VM image.
const (
	PauseImage   = "lab.test/pause:1"
	BusyboxImage = "lab.test/busybox:1"
)

const packages = "systemd,systemd-sysv,dbus,iproute2,iptables,nftables,conntrack,procps,mount,e2fsprogs,fdisk,curl,ca-certificates," +
	"containerd,runc,containernetworking-plugins,etcd-server,etcd-client,busybox-static,haproxy,cloud-init"

// sandbox is what only a host in the lab needs: it has no registry, may not
// lower OOM scores or size the conntrack table, and shares a disk that may be full.
const sandbox = `PAUSE_IMAGE: ` + PauseImage + `
CONTAINERD_CONFIG: |
  [plugins."io.containerd.grpc.v1.cri"]
  restrict_oom_score_adj = true
KUBE_PROXY_CONFIG: {conntrack: {maxPerCore: 0}}
EVICTION_HARD: nodefs.available<1Mi,imagefs.available<1Mi
KUBELET_TEST_ARGS: --image-gc-high-threshold=100
`

// Image is a VM image that holds the programs and no cluster's configuration.
type Image struct{ base, layer string }

// Bake builds the agent and puts it on a Debian root, which is made once.
func Bake(ctx context.Context) (*Image, error) {
	base, err := debianRoot(ctx, packages)
	if err != nil {
		return nil, err
	}
	i := &Image{base: base}
	if i.layer, err = os.MkdirTemp(filepath.Dir(base), "image-"); err != nil {
		return nil, err
	}
	if err := i.fill(ctx); err != nil {
		return nil, errors.Join(err, i.Close())
	}
	return i, nil
}

// Close removes the image.
func (i *Image) Close() error { return os.RemoveAll(i.layer) }

func (i *Image) fill(ctx context.Context) error {
	module, err := tools.Module(ctx)
	if err != nil {
		return err
	}
	unit, unitErr := os.ReadFile(module + "/packaging/nodeagent.service")
	busybox, busyboxErr := os.ReadFile(i.base + "/usr/bin/busybox")
	applets, appletsErr := tools.Run(ctx, i.base+"/usr/bin/busybox", "--list")
	wants := i.layer + "/etc/systemd/system/multi-user.target.wants"
	return errors.Join(unitErr, busyboxErr, appletsErr,
		os.Chmod(i.layer, 0o755),
		tools.BuildAgent(ctx, i.layer+"/usr/bin/nodeagent"),
		writeFile(i.layer+"/usr/lib/systemd/system/nodeagent.service", string(unit)),
		os.MkdirAll(wants, 0o755),
		os.Symlink("/usr/lib/systemd/system/nodeagent.service", wants+"/nodeagent.service"),
		writeFile(i.layer+"/etc/nodeagent/kube-env.d/10-sandbox.yaml", sandbox),
		writeFile(i.layer+"/opt/kubernetes/images/lab.tar", string(containerImages(busybox, strings.Fields(applets)))),
	)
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

func debianRoot(ctx context.Context, packages string) (string, error) {
	return tools.Cached(fmt.Sprintf("debian-%.4x", sha256.Sum256([]byte(packages))), func(dir string) error {
		args := []string{"mmdebstrap", "--quiet", "--mode=root", "--variant=essential", "--include=" + packages}
		for _, unneeded := range []string{"doc", "locale"} {
			args = append(args, "--dpkgopt=path-exclude=/usr/share/"+unneeded+"/*")
		}
		args = append(args, "bookworm", dir)
		// This machine's own mirror serves, if the machine is of the same release.
		for _, sources := range []string{"/etc/apt/sources.list.d/debian.sources", "/etc/apt/sources.list"} {
			if text, _ := os.ReadFile(sources); bytes.Contains(text, []byte("bookworm")) {
				args = append(args, sources)
				break
			}
		}
		if _, err := tools.Run(ctx, args...); err != nil {
			return err
		}
		_, disableErr := tools.Run(ctx, "chroot", dir, "systemctl", "disable", "etcd", "containerd", "haproxy")
		// These would reach past a host's namespaces, to this machine.
		_, maskErr := tools.Run(ctx, "chroot", dir, "systemctl", "mask", "systemd-binfmt.service", "systemd-sysctl.service", "systemd-modules-load.service",
			"systemd-pstore.service", "systemd-logind.service", "console-getty.service", "getty-static.service", "fstrim.timer", "e2scrub_all.timer", "e2scrub_reap.service")
		return errors.Join(disableErr, maskErr, writeFile(dir+"/etc/resolv.conf", ""), writeFile(dir+"/etc/machine-id", ""),
			writeFile(dir+"/etc/cloud/cloud-init.disabled", ""))
	})
}
