// Package containerd reads containerd's configuration as containerd does, in any of its versions. It does no I/O.
package containerd

import (
	"cmp"
	"path"

	"github.com/pelletier/go-toml/v2"

	"nodeagent/internal/plan"
	"nodeagent/internal/text/problem"
	"nodeagent/internal/text/tree"
)

// Newest is the last version of the configuration that is known.
const Newest = 4

const (
	cri        = "io.containerd.grpc.v1.cri"
	criRuntime = "io.containerd.cri.v1.runtime"
	criImages  = "io.containerd.cri.v1.images"
	server     = "io.containerd.server.v1."
)

// Runc is the runtime type of runc and compatible binaries.
const Runc = "io.containerd.runc.v2"

// Config is one file, or several that have been merged.
type Config tree.Tree

// Parse reads a file.
func Parse(name string, data []byte) (Config, error) {
	config := tree.Tree{}
	if err := toml.Unmarshal(data, &config); err != nil {
		return nil, problem.New(problem.Place{Source: name}, "the image's file is not valid TOML: %v", err)
	}
	return config, nil
}

func (c Config) stated() int {
	return cmp.Or(int(tree.Get[int64](c, "version")), tree.Get[int](c, "version"))
}

// Version returns the version that a file declares, or else the oldest version that has the file's tables.
func (c Config) Version() int {
	plugins := tree.Get[tree.Tree](c, "plugins")
	switch {
	case c.stated() != 0:
		return c.stated()
	case plugins[server+"grpc"] != nil, plugins[server+"metrics"] != nil, plugins[server+"debug"] != nil:
		return 4
	case plugins[criRuntime] != nil, plugins[criImages] != nil:
		return 3
	}
	return 1
}

// RuntimePath returns the path of a setting for running pods, in this version.
func (c Config) RuntimePath(keys ...string) []string { return c.pathIn(criRuntime, keys) }

// ImagesPath returns the path of an image setting, in this version.
func (c Config) ImagesPath(keys ...string) []string { return c.pathIn(criImages, keys) }

func (c Config) pathIn(plugin string, keys []string) []string {
	if c.Version() < 3 {
		plugin = cri
	}
	return append([]string{"plugins", plugin}, keys...)
}

// PausePath returns the path of the pause image setting.
func (c Config) PausePath() []string {
	if c.Version() < 3 {
		return c.ImagesPath("sandbox_image")
	}
	return c.ImagesPath("pinned_images", "sandbox")
}

// Pause returns the pause image, or "" if containerd is left to its default.
func (c Config) Pause() string { return tree.Get[string](c, c.PausePath()...) }

// Socket returns where containerd listens.
func (c Config) Socket() string {
	table := []string{"grpc"}
	if c.Version() >= 4 {
		table = []string{"plugins", server + "grpc"}
	}
	return cmp.Or(tree.Get[string](c, append(table, "address")...), "/run/containerd/containerd.sock")
}

// Root returns the directory in which containerd stores images.
func (c Config) Root() string { return cmp.Or(tree.Get[string](c, "root"), plan.ContainerdDir) }

// CNIBinDir returns the first directory of plugins, or "".
func (c Config) CNIBinDir() string {
	cni := tree.Get[tree.Tree](c, c.RuntimePath("cni")...)
	return cmp.Or(append([]string{tree.Get[string](cni, "bin_dir")}, tree.Strings(cni, "bin_dirs")...)...)
}

// CgroupDriver returns the default runtime's cgroup driver, or "" if the configuration does not set it.
func (c Config) CgroupDriver() string {
	runtimes := tree.Get[tree.Tree](c, c.RuntimePath("containerd")...)
	name := cmp.Or(tree.Get[string](runtimes, "default_runtime_name"), "runc")
	switch systemd, says := tree.Lookup[bool](runtimes, "runtimes", name, "options", "SystemdCgroup"); {
	case !says:
		return ""
	case systemd:
		return "systemd"
	}
	return "cgroupfs"
}

// IsCRI reports whether the kubelet needs a plugin.
func IsCRI(plugin string) bool { return plugin == cri || plugin == criRuntime || plugin == criImages }

// DefaultImports is what containerd 2 imports by default.
const DefaultImports = "/etc/containerd/conf.d/*.toml"

// Imports returns the patterns of the files that the file at name imports.
func (c Config) Imports(name string) []string {
	patterns := tree.Strings(c, "imports")
	for i, pattern := range patterns {
		if !path.IsAbs(pattern) {
			patterns[i] = path.Join(path.Dir(name), pattern)
		}
	}
	return patterns
}

// With returns the configuration with a later file merged into it, key by key. Both must have the same version.
func (c Config) With(later Config) Config {
	merged := Config{}
	tree.Merge(merged, c)
	// containerd refuses to have both.
	cni := tree.Get[tree.Tree](merged, merged.RuntimePath("cni")...)
	if later.CNIBinDir() != "" {
		delete(cni, "bin_dir")
		delete(cni, "bin_dirs")
	}
	tree.Merge(merged, later)
	return merged
}

// AsImported is With for a file that is imported, whose lists of plugins add to those before it.
func (c Config) AsImported(later Config) Config {
	merged := c.With(later)
	for _, key := range []string{"disabled_plugins", "required_plugins"} {
		tree.SetStrings(merged, append(tree.Strings(c, key), tree.Strings(later, key)...), key)
	}
	tree.SetStrings(merged, tree.Strings(c, "imports"), "imports")
	return merged
}

// Major returns the major version of the image's containerd, or 0 if the image has none. If the binary does not reveal
// its version, Major returns 2 if a configuration file requires containerd 2, and otherwise 1.
func Major(r plan.Runtime) int {
	switch {
	case r.Major != 0:
		return r.Major
	case ImageVersion(r) >= 3:
		return 2
	}
	return min(len(r.Config)+len(r.DropIns), 1)
}

// ImageVersion returns the newest version among the image's files. Every supported containerd reads 2.
func ImageVersion(r plan.Runtime) int {
	version := max(2, Config(r.Config).Version())
	for _, d := range r.DropIns {
		version = max(version, Config(d.Config).Version())
	}
	return version
}

// Image returns the image's merged configuration in the given version, which must not be older than any of its files.
func Image(r plan.Runtime, version int) Config {
	config := Config(r.Config).Upgraded(version)
	for _, d := range r.DropIns {
		config = config.AsImported(Config(d.Config).Upgraded(version))
	}
	return config
}
