package judged_test

import (
	"fmt"
	"os"
	"os/exec"
	"reflect"
	"strings"
	"testing"

	"github.com/aymanbagabas/go-udiff"
	"github.com/pelletier/go-toml/v2"

	"nodeagent/internal/config/containerd"
	"nodeagent/internal/config/kube"
	"nodeagent/internal/host/facts"
	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/plan"
	"nodeagent/internal/text/tree"
	"nodeagent/test/tools"
)

// image is a root that has a real containerd.
type image struct {
	*testing.T
	root  rootfs.FS
	major int
}

// onEach runs a test with each containerd that can be had, from a major version on.
func onEach(t *testing.T, least int, test func(image)) {
	if os.Geteuid() != 0 {
		tools.Skip(t, "containerd is given its files by chroot, which needs root")
	}
	programs := map[int]func() string{
		1: func() string { return must(tools.DebianPackage(t.Context(), "containerd")) + "/usr/bin/containerd" },
		2: func() string { return must(tools.Containerd(t.Context(), tools.NewestContainerd)) + "/containerd" },
	}
	for major := least; major <= 2; major++ {
		t.Run(fmt.Sprint("containerd ", major), func(t *testing.T) {
			if major == 2 && !tools.Full {
				t.Skip("it must be built; make test-full runs it")
			}
			i := image{t, rootfs.FS(t.TempDir()), major}
			const install = `install -D "$0" "$1/usr/bin/containerd"
				ldd "$0" 2>&1 | grep -o '/[^ ]*' | xargs -r cp --parents -L -t "$1"`
			must(tools.Run(t.Context(), "sh", "-ec", install, programs[major](), string(i.root)))
			test(i)
		})
	}
}

func (i image) write(files map[string]string) {
	for name, text := range files {
		must(0, i.root.WriteFile(name, []byte(text), 0o644))
	}
}

// dump returns what containerd makes of its files.
func (i image) dump() containerd.Config {
	out, err := tools.Output(exec.Command("chroot", string(i.root), "/usr/bin/containerd", "config", "dump"))
	if err != nil {
		i.Fatal(err)
	}
	return must(containerd.Parse("the dump", []byte(out)))
}

// boot writes a node's files, and returns its plan, or why there is none.
func (i image) boot(lines string) (*plan.Plan, error) {
	s := resolve(kube.Newest, "PAUSE_IMAGE: registry.test/pause:9\n"+lines)
	own, _ := i.root.ReadFile(plan.ContainerdConfig)
	runtime := must(facts.Containerd(i.root, own, s.Node.Containerd, facts.BinDirs()))
	p, problems := render(s, plan.Host{Containerd: runtime, CNIBinDir: "/srv/cni"})
	for _, f := range p.Files {
		if strings.Contains(f.Path, "containerd") {
			i.write(map[string]string{f.Path: string(f.Data)})
		}
	}
	return p, problems.Err()
}

// serves checks that containerd has read all that the agent needs, and returns its dump.
func (i image) serves(lines string) containerd.Config {
	i.Helper()
	p, err := i.boot(lines)
	if err != nil {
		i.Fatal(err)
	}
	dump := i.dump()
	got := []string{dump.CgroupDriver(), dump.Pause(), dump.CNIBinDir(), dump.Socket()}
	want := []string{"systemd", "registry.test/pause:9", "/srv/cni", p.Tools.ContainerdSocket}
	if !reflect.DeepEqual(got, want) {
		i.Errorf("containerd has read %q, not %q", got, want)
	}
	return dump
}

func (i image) has(dump containerd.Config, want any, path ...string) {
	i.Helper()
	if got := tree.Get[any](dump, path...); fmt.Sprint(got) != fmt.Sprint(want) {
		i.Errorf("%v is %v, not %v", path, got, want)
	}
}

const (
	criTable = `[plugins."io.containerd.grpc.v1.cri"`
	mirror   = criTable + ".registry.mirrors.'quay.io']\nendpoint = ['https://cache.test/quay']\n"
	dropIn   = "/etc/containerd/conf.d/50-own.toml"
)

func TestVersion1(t *testing.T) {
	onEach(t, 1, func(i image) {
		i.write(map[string]string{plan.ContainerdConfig: `disabled_plugins = ["restart", "cri"]
			[grpc]
			address = "/run/own.sock"
			[plugins.cri.containerd.runtimes.gvisor]
			runtime_type = "io.containerd.runsc.v1"
			[plugins.linux]
			shim_debug = false`})
		dump := i.serves(`CONTAINERD_CONFIG: "[plugins.cri.containerd.runtimes.wasm]\nruntime_type = 'a.b.c'"`)
		i.has(dump, "io.containerd.runsc.v1", dump.RuntimePath("containerd", "runtimes", "gvisor", "runtime_type")...)
		i.has(dump, "a.b.c", dump.RuntimePath("containerd", "runtimes", "wasm", "runtime_type")...)
		i.has(dump, "[io.containerd.internal.v1.restart]", "disabled_plugins")
	})
}

func TestDropInsUndoNothing(t *testing.T) {
	onEach(t, 1, func(i image) {
		i.write(map[string]string{
			plan.ContainerdConfig: "version = 2\nimports = ['conf.d/*.toml']\n",
			dropIn:                "version = 2\nimports = ['../nested.toml']\n" + mirror,
			"/etc/containerd/nested.toml": "version = 2\n" + criTable + "]\nsandbox_image = 'other:1'\n" +
				criTable + ".containerd.runtimes.runc.options]\nSystemdCgroup = false\nNoNewKeyring = true\n",
		})
		dump := i.serves("")
		i.has(dump, "[https://cache.test/quay]", dump.ImagesPath("registry", "mirrors", "quay.io", "endpoint")...)
		i.has(dump, true, dump.RuntimePath("containerd", "runtimes", "runc", "options", "NoNewKeyring")...)
	})
}

func TestMirrorsBesideADirectory(t *testing.T) {
	onEach(t, 1, func(i image) {
		i.write(map[string]string{plan.ContainerdConfig: "version = 2\n" + mirror})
		dump := i.serves("CONTAINERD_CONFIG: {plugins: {cri: {registry: {config_path: /etc/containerd/hosts}}}}\n")
		if mirrors := tree.Get[tree.Tree](dump, dump.ImagesPath("registry", "mirrors")...); len(mirrors) > 0 {
			i.Errorf("containerd would refuse %v", mirrors)
		}
		hosts := string(must(i.root.ReadFile("/etc/containerd/hosts/quay.io/hosts.toml")))
		if !strings.Contains(hosts, "[host.'https://cache.test/quay']") || !strings.Contains(hosts, "override_path") {
			i.Errorf("the mirror is not in:\n%s", hosts)
		}
	})
}

func TestNvidiasRuntime(t *testing.T) {
	onEach(t, 1, func(i image) {
		i.write(map[string]string{"/usr/bin/nvidia-container-runtime": ""})
		dump := i.serves("")
		options := dump.RuntimePath("containerd", "runtimes", "nvidia", "options")
		i.has(dump, "/usr/bin/nvidia-container-runtime", append(options, "BinaryName")...)
		i.has(dump, true, append(options, "SystemdCgroup")...)
		i.has(dump, "runc", dump.RuntimePath("containerd", "default_runtime_name")...)
		own := must(containerd.Parse("", must(i.root.ReadFile(plan.ContainerdConfig))))
		i.has(own, true, own.RuntimePath("enable_cdi")...)
	})
}

func TestAFileForContainerd2(t *testing.T) {
	onEach(t, 1, func(i image) {
		const runtime = "[plugins.'io.containerd.cri.v1.runtime'"
		i.write(map[string]string{
			plan.ContainerdConfig: "version = 4\n[plugins.'io.containerd.server.v1.grpc']\n" +
				"address = '/run/own.sock'\n" + runtime + ".cni]\nbin_dirs = ['/opt/cni/bin']\n",
			dropIn: "version = 3\n" + runtime + ".containerd.runtimes.gpu]\nruntime_type = 'io.containerd.runc.v2'\n" +
				"options = {SystemdCgroup = false}\n",
		})
		const overlay = "CONTAINERD_CONFIG: {plugins: {io.containerd.grpc.v1.cri: {max_concurrent_downloads: 7}}}\n"
		if i.major == 1 {
			if _, err := i.boot(overlay); err == nil || !strings.Contains(err.Error(), "needs containerd 2") {
				i.Errorf("the verdict is %v", err)
			}
			return
		}
		dump := i.serves(overlay)
		i.has(dump, "/run/own.sock", "plugins", "io.containerd.server.v1.grpc", "address")
		i.has(dump, 7, dump.ImagesPath("max_concurrent_downloads")...)
		i.has(dump, true, dump.RuntimePath("containerd", "runtimes", "gpu", "options", "SystemdCgroup")...)
	})
}

// containerd reads a file that the agent has upgraded as it reads the file itself.
func TestUpgradesMeanTheSame(t *testing.T) {
	onEach(t, 2, func(i image) {
		text := must(os.ReadFile("testdata/version-2.toml"))
		i.write(map[string]string{plan.ContainerdConfig: string(text)})
		dump := func() string {
			config := i.dump()
			tree.Delete(config, config.RuntimePath("cni", "bin_dirs")...) // bin_dir takes its place at the start
			return string(must(toml.Marshal(config)))
		}
		want := dump()
		for version := 3; version <= containerd.Newest; version++ {
			upgraded := must(containerd.Parse("", text)).Upgraded(version)
			i.write(map[string]string{plan.ContainerdConfig: string(must(toml.Marshal(upgraded)))})
			if diff := udiff.Unified("version 2", "upgraded", want, dump()); diff != "" {
				i.Errorf("in version %d:\n%s", version, diff)
			}
		}
	})
}
