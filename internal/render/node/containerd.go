package node

import (
	"bytes"
	"cmp"
	"path"
	"reflect"
	"slices"

	"github.com/pelletier/go-toml/v2"

	"nodeagent/internal/config/containerd"
	"nodeagent/internal/config/kube"
	"nodeagent/internal/plan"
	"nodeagent/internal/text/pattern"
	"nodeagent/internal/text/problem"
	"nodeagent/internal/text/tree"
	"nodeagent/internal/units"
)

const (
	containerdHeader = "# Written by nodeagent, over the image's settings. Change CONTAINERD_CONFIG instead.\n"

	containerdProxy = plan.Containerd + ".d/50-nodeagent-proxy.conf"
	// ContainerdOrder matters only when the machine boots, so it restarts nothing.
	ContainerdOrder = plan.Containerd + ".d/50-nodeagent.conf"
)

// secretKeys matches the keys under which containerd's file holds credentials.
var secretKeys = pattern.Lazy(`(?i)auth|password|token|header|secret`)

// ImageConfig returns the image's original containerd configuration. If the saved original is lost, data is the agent's
// own file, which includes the image's settings.
func ImageConfig(data []byte, lost bool) []byte {
	if bytes.HasPrefix(data, []byte(containerdHeader)) && !lost { // the image had none, or the state was lost
		return nil
	}
	return data
}

// containerd merges three layers: the image's settings, what Kubernetes needs, and the user's
// overlay. It returns the cgroup driver.
func (b *builder) containerd() string {
	version := b.containerdVersion()
	config, overlay := containerd.Image(b.host.Containerd, version), b.Node.Containerd.Upgraded(version)
	kubelets, theirs := tree.Get[string](b.Overlays[kube.Kubelet], "cgroupDriver"), overlay.CgroupDriver()
	if kubelets != "" && theirs != "" && kubelets != theirs {
		b.problems.Errorf(b.Place("CONTAINERD_CONFIG"), "SystemdCgroup means the %s cgroup driver, "+
			"but the kubelet is given %s; set only one, and the other follows", theirs, kubelets)
	}
	driver := cmp.Or(kubelets, theirs, "systemd")
	// Docker's package turns CRI off.
	tree.SetStrings(config, slices.DeleteFunc(tree.Strings(config, "disabled_plugins"), containerd.IsCRI),
		"disabled_plugins")
	if b.Node.PauseImage != "" {
		tree.Set(config, b.Node.PauseImage, config.PausePath()...)
	}
	b.cniSettings(tree.Branch(config, config.RuntimePath("cni")...))
	b.nvidia(config)
	config = config.With(overlay)
	cni := tree.Branch(config, config.RuntimePath("cni")...)
	if version >= 4 && tree.Get[string](cni, "bin_dir") != "" {
		tree.SetStrings(cni, []string{config.CNIBinDir()}, "bin_dirs") // bin_dir is deprecated, but 2.0 has no bin_dirs
		delete(cni, "bin_dir")
	}
	setDriver(tree.Branch(config, config.RuntimePath("containerd", "runtimes")...), driver)
	b.registries(config)
	b.checkRuntime(config)
	tools := &b.plan.Tools
	tools.ContainerdSocket, tools.ContainerdRoot, tools.Pause = config.Socket(), config.Root(), config.Pause()
	b.addContainerd(config)
	return driver
}

// containerdVersion picks the form of the file: the newest among those that go into it.
func (b *builder) containerdVersion() int {
	const advice = "; write it with the keys of version 2, which every containerd reads"
	image, overlay := b.host.Containerd, b.Node.Containerd.Version()
	if containerd.Major(image) == 1 {
		main := plan.DropIn{Path: plan.ContainerdConfig, Config: image.Config}
		for _, file := range append([]plan.DropIn{main}, image.DropIns...) {
			if version := containerd.Config(file.Config).Version(); version > 2 {
				b.problems.Errorf(problem.Place{Source: file.Path},
					"it is of version %d, which needs containerd 2, and the image has containerd 1"+advice, version)
			}
		}
		if overlay > 2 {
			b.problems.Errorf(b.Place("CONTAINERD_CONFIG"), "written for version %d of containerd's configuration, "+
				"which needs containerd 2, and the image is not known to have that"+advice, overlay)
		}
	}
	return max(containerd.ImageVersion(image), overlay)
}

func setDriver(runtimes tree.Tree, driver string) {
	if tree.Get[string](runtimes, "runc", "runtime_type") == "" {
		tree.Set(runtimes, containerd.Runc, "runc", "runtime_type")
	}
	for name := range runtimes {
		if tree.Get[string](runtimes, name, "runtime_type") == containerd.Runc {
			tree.Set(runtimes, driver == "systemd", name, "options", "SystemdCgroup")
		}
	}
}

func (b *builder) cniSettings(cni tree.Tree) {
	dirs := tree.Strings(cni, "bin_dirs")
	if len(dirs) == 0 {
		cni["bin_dir"] = b.host.CNIBinDir
	} else if !slices.Contains(dirs, b.host.CNIBinDir) {
		tree.SetStrings(cni, append([]string{b.host.CNIBinDir}, dirs...), "bin_dirs")
	}
	if len(dirs) > 0 && cni["bin_dir"] != "" {
		delete(cni, "bin_dir")
	}
	if HasNetwork(b.Settings) {
		cni["conf_dir"] = plan.CNIDir
	}
	if _, ok := b.plan.File(cniTemplate); ok {
		cni["conf_template"] = cniTemplate
	}
	for _, plugin := range b.host.CNILinks {
		link := plan.Link(path.Join(b.host.CNIBinDir, path.Base(plugin)), plugin)
		link.Keep = true // the add-on may replace the link
		b.plan.Add(link)
	}
}

// nvidia adds NVIDIA's runtime beside runc, which stays the default, so that it matters only to pods that ask for it.
func (b *builder) nvidia(config containerd.Config) {
	program, path := b.host.Containerd.Nvidia, config.RuntimePath("containerd", "runtimes", "nvidia")
	if program == "" {
		return
	}
	if tree.Get[tree.Tree](config, path...) == nil {
		runtime := tree.Tree{"runtime_type": containerd.Runc, "options": tree.Tree{"BinaryName": program}}
		tree.Set(config, runtime, path...)
	}
	if config.Version() < 3 { // containerd 2 enables it by default, and 1.6 ignores it
		tree.Set(config, true, config.RuntimePath("enable_cdi")...)
	}
}

// checkRuntime finds what would keep containerd from serving the kubelet.
func (b *builder) checkRuntime(config containerd.Config) {
	at, runtimes := b.Place("CONTAINERD_CONFIG"), tree.Get[tree.Tree](config, config.RuntimePath("containerd")...)
	name := cmp.Or(tree.Get[string](runtimes, "default_runtime_name"), "runc")
	if b.host.Cores != 0 && tree.Get[tree.Tree](runtimes, "runtimes", name) == nil { // else the image may have it
		b.problems.Errorf(at, "default_runtime_name is %.80q, which is not among the runtimes", name)
	}
	if slices.ContainsFunc(tree.Strings(config, "disabled_plugins"), containerd.IsCRI) {
		b.problems.Errorf(at, "disabled_plugins turns off CRI, which the kubelet needs")
	}
}

// settleImports makes sure that the drop-ins, which are already merged into config, do not override it. It reports
// whether that needs a copy of config that is imported last. containerd 1 gets no imports, because it would replace a
// plugin's whole table with a drop-in's.
func (b *builder) settleImports(config containerd.Config) (needsLast bool) {
	image := b.host.Containerd
	imports := slices.DeleteFunc(tree.Strings(config, "imports"),
		func(name string) bool { return name == plan.ContainerdLast })
	if containerd.Major(image) < 2 && len(image.DropIns) > 0 {
		imports = nil
	}
	tree.SetStrings(config, imports, "imports")
	if containerd.Major(image) < 2 {
		return false
	}
	read := config
	for _, d := range image.DropIns {
		own := containerd.Config(d.Config).Upgraded(config.Version())
		read = read.AsImported(own)
		// No later file can take these away.
		if slices.ContainsFunc(tree.Strings(own, "disabled_plugins"), containerd.IsCRI) {
			b.problems.Errorf(problem.Place{Source: d.Path}, "disabled_plugins turns off CRI, which the kubelet needs")
		}
		if hasMirrors(own) && !hasMirrors(config) {
			b.problems.Errorf(problem.Place{Source: d.Path},
				"containerd refuses its mirrors beside config_path; give each registry a hosts.toml there instead")
		}
	}
	if reflect.DeepEqual(read, config) {
		return false
	}
	for _, d := range image.DropIns { // one that another imports would otherwise come after the copy
		imports = append(imports, containerd.Config(d.Config).Imports(d.Path)...)
	}
	tree.SetStrings(config, append(imports, plan.ContainerdLast), "imports")
	return true
}

func (b *builder) addContainerd(config containerd.Config) {
	needsLast := b.settleImports(config)
	text, err := toml.Marshal(config)
	if err != nil {
		b.problems.Errorf(b.Place("CONTAINERD_CONFIG"), "cannot be written as TOML: %v", err)
	}
	file := plan.Public(plan.ContainerdConfig, append([]byte(containerdHeader), text...))
	isSecret := func(key string, _ int) bool { return secretKeys().MatchString(key) }
	if b.FromFile("CONTAINERD_CONFIG") || tree.Any(tree.Tree(config), isSecret) {
		file = plan.Secret(file.Path, file.Data)
	}
	// If the image's file already has these settings, keep it and avoid a restart.
	image, _ := toml.Marshal(b.host.Containerd.Config)
	if !bytes.Equal(image, text) || plan.IsSecret(file.Mode) || b.host.Containerd.Lost {
		b.plan.Add(file)
	}
	if needsLast {
		delete(config, "imports")
		text, _ = toml.Marshal(config) // as above
		text = append([]byte(containerdHeader), text...)
		b.plan.Add(plan.File{Path: plan.ContainerdLast, Mode: file.Mode, Data: text})
	}
	b.plan.Add(units.File(ContainerdOrder,
		units.Section{Name: "Unit",
			Lines: []string{"Wants=" + plan.Guard, "After=" + plan.Guard, "RequiresMountsFor=" + plan.ContainerdDir}}))
	if lines := ProxyDirective(b.Proxy); len(lines) > 0 {
		b.plan.Add(units.File(containerdProxy, units.Section{Name: "Service", Lines: lines}))
	}
	b.plan.Units = append(b.plan.Units, plan.Unit{
		Name: plan.Containerd, Stage: plan.Base, Program: b.host.Programs["containerd"],
		Roots: []string{file.Path, units.Path(containerdProxy)},
	})
}
