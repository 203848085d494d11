package facts

import (
	"bytes"
	"debug/elf"
	"io"
	"path"
	"slices"
	"strings"

	"nodeagent/internal/config/containerd"
	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/plan"
)

// Containerd reads the version and configuration of the image's containerd. config is the image's
// configuration file, and overlay holds the user's settings. Either may import further files.
func Containerd(root rootfs.FS, config []byte, overlay containerd.Config, dirs []string) (r plan.Runtime, err error) {
	r.Major = containerdMajor(root, Find(root, "containerd", dirs...))
	r.Nvidia = Find(root, "nvidia-container-runtime", dirs...)
	r.Config, err = containerd.Parse(plan.ContainerdConfig, config)
	if err != nil {
		return r, err
	}
	r.Imports = containerd.Config(r.Config).With(overlay).Imports(plan.ContainerdConfig)
	if containerd.Major(r) >= 2 {
		r.Imports = slices.Insert(r.Imports, 0, containerd.DefaultImports)
	}
	r.DropIns, err = DropIns(root, r.Imports)
	return r, err
}

// containerdMajor returns the major version in the module path that the binary was built from, or 0.
func containerdMajor(root rootfs.FS, program string) int {
	file, err := root.Open(program)
	if err != nil {
		return 0
	}
	defer file.Close()
	object, err := elf.NewFile(file)
	if err != nil || object.Section(".go.buildinfo") == nil {
		return 0
	}
	// A failed read names no module.
	info, _ := io.ReadAll(io.LimitReader(object.Section(".go.buildinfo").Open(), 1<<10))
	switch {
	case bytes.Contains(info, []byte("containerd/containerd/v2/cmd/")):
		return 2
	case bytes.Contains(info, []byte("containerd/containerd/cmd/")):
		return 1
	}
	return 0
}

// DropIns reads the files that patterns match, and then those that they import, each once.
func DropIns(root rootfs.FS, patterns []string) (dropIns []plan.DropIn, err error) {
	seen := []string{plan.ContainerdConfig, plan.ContainerdLast}
	for queue := slices.Clone(patterns); len(queue) > 0; queue = queue[1:] {
		for _, name := range glob(root, path.Clean(queue[0])) {
			if slices.Contains(seen, name) {
				continue
			}
			data, err := root.ReadFile(name)
			if err != nil {
				return nil, err
			}
			config, err := containerd.Parse(name, data)
			if err != nil {
				return nil, err
			}
			seen, dropIns = append(seen, name), append(dropIns, plan.DropIn{Path: name, Config: config})
			queue = append(queue, config.Imports(name)...)
		}
	}
	return dropIns, nil
}

func glob(root rootfs.FS, pattern string) (names []string) {
	dirs := []string{path.Dir(pattern)}
	if strings.Contains(dirs[0], "*") {
		dirs = glob(root, dirs[0])
	}
	for _, dir := range dirs {
		found, _ := root.List(dir, path.Base(pattern)) // containerd also ignores this error
		names = append(names, found...)
	}
	return names
}
