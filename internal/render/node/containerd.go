package node

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"

	"github.com/pelletier/go-toml/v2"

	"nodeagent/internal/config/settings"
	"nodeagent/internal/kube"
	"nodeagent/internal/plan"
	"nodeagent/internal/text/pattern"
	"nodeagent/internal/text/problem"
	"nodeagent/internal/text/tree"
	"nodeagent/internal/units"
)

const (
	containerdHeader = "# Written by nodeagent, over the image's settings. Change CONTAINERD_CONFIG instead.\n"

	criV2           = "io.containerd.grpc.v1.cri"
	criV3Runtime    = "io.containerd.cri.v1.runtime"
	criV3Images     = "io.containerd.cri.v1.images"
	runcType        = "io.containerd.runc.v2"
	containerdProxy = plan.Containerd + ".d/50-nodeagent-proxy.conf"
	// ContainerdOrder matters only when the machine boots, so it restarts nothing.
	ContainerdOrder = plan.Containerd + ".d/50-nodeagent.conf"
)

// secretKeys matches the keys under which containerd's file holds credentials.
var secretKeys = pattern.Lazy(`(?i)auth|password|token|header|secret`)

// ImageConfig reads the image's own configuration of containerd. If the record of that is
// lost, data is the agent's file, which has the image's settings beneath its own.
func ImageConfig(data []byte, lost bool) (tree.Tree, error) {
	if bytes.HasPrefix(data, []byte(containerdHeader)) && !lost { // the image had none, or the state was lost
		data = nil
	}
	return ParseContainerd(data)
}

// ParseContainerd reads a configuration of containerd, as version 2 or 3.
func ParseContainerd(data []byte) (tree.Tree, error) {
	config := tree.Tree{}
	if err := toml.Unmarshal(data, &config); err != nil {
		return nil, problem.New(problem.Place{Source: plan.ContainerdConfig}, "the image's file is not valid TOML: %v",
			err)
	}
	if old, ok := tree.Lookup[tree.Tree](config, "plugins", "cri"); ok { // version 1
		tree.Delete(config, "plugins", "cri")
		tree.Set(config, old, "plugins", criV2)
	}
	return config, nil
}

// ContainerdSocket returns where containerd will listen.
func ContainerdSocket(s *settings.Settings, host plan.Host) string {
	return cmp.Or(tree.Get[string](s.Node.Containerd, "grpc", "address"),
		tree.Get[string](host.Containerd, "grpc", "address"), "/run/containerd/containerd.sock")
}

// ContainerdRoot returns where containerd will keep its images.
func ContainerdRoot(s *settings.Settings, host plan.Host) string {
	return cmp.Or(tree.Get[string](s.Node.Containerd, "root"), tree.Get[string](host.Containerd, "root"),
		plan.ContainerdDir)
}

// CNIBinDirOf returns the plugin directory that a configuration names, or "".
func CNIBinDirOf(config tree.Tree) string {
	dirs := tree.Get[[]any](config, "plugins", criV3Runtime, "cni", "bin_dirs")
	first, _ := append(dirs, nil)[0].(string)
	return cmp.Or(first, tree.Get[string](config, "plugins", criV3Runtime, "cni", "bin_dir"),
		tree.Get[string](config, "plugins", criV2, "cni", "bin_dir"))
}

// CgroupDriverOf returns the driver that a configuration gives the default
// runtime, or "" if it does not say.
func CgroupDriverOf(config tree.Tree) string {
	for _, plugin := range []string{criV3Runtime, criV2} {
		runtimes := tree.Get[tree.Tree](config, "plugins", plugin, "containerd")
		name := cmp.Or(tree.Get[string](runtimes, "default_runtime_name"), "runc")
		if systemd, ok := tree.Lookup[bool](runtimes, "runtimes", name, "options", "SystemdCgroup"); ok {
			if systemd {
				return "systemd"
			}
			return "cgroupfs"
		}
	}
	return ""
}

// containerd lays what Kubernetes needs over the image's settings, and the
// user's overlay over that. It returns the cgroup driver.
func (b *builder) containerd() string {
	overlay, config := b.Node.Containerd, tree.Tree{}
	kubelets, theirs := tree.Get[string](b.Overlays[kube.Kubelet], "cgroupDriver"), CgroupDriverOf(overlay)
	if kubelets != "" && theirs != "" && kubelets != theirs {
		b.problems.Errorf(b.Place("CONTAINERD_CONFIG"), "SystemdCgroup means the %s cgroup driver, "+
			"but the kubelet is given %s; set only one, and the other follows", theirs, kubelets)
	}
	driver := cmp.Or(kubelets, theirs, "systemd")
	tree.Merge(config, b.host.Containerd)
	if disabled, ok := config["disabled_plugins"].([]any); ok { // Docker's package turns CRI off
		config["disabled_plugins"] = slices.DeleteFunc(slices.Clone(disabled),
			func(name any) bool { return name == "cri" || name == criV2 })
	}
	version := b.containerdVersion()
	config["version"] = version
	runtime, images, pause := criV2, criV2, []string{"plugins", criV2, "sandbox_image"}
	if version == 3 {
		runtime, images, pause = criV3Runtime, criV3Images, []string{"plugins", criV3Images, "pinned_images", "sandbox"}
	}
	if b.Node.PauseImage != "" {
		tree.Set(config, b.Node.PauseImage, pause...)
	}
	b.cniSettings(tree.Branch(config, "plugins", runtime, "cni"))
	tree.Merge(config, overlay)
	setDriver(tree.Branch(config, "plugins", runtime, "containerd", "runtimes"), driver)
	if len(b.Node.Mirrors) > 0 {
		b.mirrors(tree.Branch(config, "plugins", images, "registry"))
	}
	b.addContainerd(config)
	return driver
}

func setDriver(runtimes tree.Tree, driver string) {
	if tree.Get[string](runtimes, "runc", "runtime_type") == "" {
		tree.Set(runtimes, runcType, "runc", "runtime_type")
	}
	for name := range runtimes {
		if tree.Get[string](runtimes, name, "runtime_type") == runcType {
			tree.Set(runtimes, driver == "systemd", name, "options", "SystemdCgroup")
		}
	}
}

// containerdVersion picks the form of the file. Every supported containerd reads version 2.
func (b *builder) containerdVersion() int {
	of := func(config tree.Tree) int {
		plugins := tree.Get[tree.Tree](config, "plugins")
		switch cri := tree.Get[tree.Tree](plugins, criV2); {
		case fmt.Sprint(config["version"]) == "3", plugins[criV3Runtime] != nil, plugins[criV3Images] != nil:
			return 3
		case fmt.Sprint(config["version"]) == "2",
			cri["containerd"] != nil, cri["cni"] != nil, cri["registry"] != nil, cri["sandbox_image"] != nil:
			return 2
		}
		return 0
	}
	image, overlay := of(b.host.Containerd), of(b.Node.Containerd)
	if image != 0 && overlay != 0 && image != overlay {
		b.problems.Errorf(b.Place("CONTAINERD_CONFIG"), "written for version %d of containerd's configuration, "+
			"but the image's %s is version %d; use that version's keys",
			overlay, plan.ContainerdConfig, image)
	}
	return cmp.Or(image, overlay, 2)
}

func (b *builder) cniSettings(cni tree.Tree) {
	if dirs, ok := cni["bin_dirs"].([]any); !ok {
		cni["bin_dir"] = b.host.CNIBinDir
	} else if !slices.Contains(dirs, any(b.host.CNIBinDir)) {
		cni["bin_dirs"] = append([]any{b.host.CNIBinDir}, dirs...)
	}
	if HasNetwork(b.Settings) {
		cni["conf_dir"] = plan.CNIDir
	}
	if _, ok := b.plan.File(cniTemplate); ok {
		cni["conf_template"] = cniTemplate
	}
}

func (b *builder) addContainerd(config tree.Tree) {
	text, err := toml.Marshal(config)
	if err != nil {
		b.problems.Errorf(b.Place("CONTAINERD_CONFIG"), "cannot be written as TOML: %v", err)
	}
	file := plan.Public(plan.ContainerdConfig, append([]byte(containerdHeader), text...))
	isSecret := func(key string, _ int) bool { return secretKeys().MatchString(key) }
	if b.FromFile("CONTAINERD_CONFIG") || tree.Any(config, isSecret) {
		file = plan.Secret(file.Path, file.Data)
	}
	// An image that already says it all keeps its file, which spares a restart.
	image, _ := toml.Marshal(b.host.Containerd)
	if !bytes.Equal(image, text) || plan.IsSecret(file.Mode) || b.host.ContainerdLost {
		b.plan.Add(file)
	}
	b.plan.Add(units.File(ContainerdOrder,
		units.Section{Name: "Unit",
			Lines: []string{"Wants=" + plan.Guard, "After=" + plan.Guard, "RequiresMountsFor=" + plan.ContainerdDir}}))
	if lines := b.environmentFile(); len(lines) > 0 {
		b.plan.Add(units.File(containerdProxy, units.Section{Name: "Service", Lines: lines}))
	}
	b.plan.Units = append(b.plan.Units, plan.Unit{
		Name: plan.Containerd, Stage: plan.Base, Program: b.host.Programs["containerd"],
		Roots: []string{file.Path, units.Path(containerdProxy)},
	})
}
