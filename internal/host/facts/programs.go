package facts

import (
	"path"
	"slices"

	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/metadata/clouds"
	"nodeagent/internal/plan"
)

// BinDirs are the usual directories of binaries, in search order.
func BinDirs() []string {
	return []string{
		plan.BinDir, "/usr/local/bin", "/usr/bin", "/opt/bin", "/home/kubernetes/bin",
		"/usr/local/sbin", "/usr/sbin", "/sbin", "/bin",
	}
}

// CNIDirs are the usual places for CNI plugins.
func CNIDirs() []string { return []string{"/opt/cni/bin", "/usr/lib/cni", "/usr/libexec/cni"} }

// Find returns the path of a binary in the first directory that has it, or "".
func Find(root rootfs.FS, name string, dirs ...string) string {
	for _, dir := range dirs {
		if info, err := root.Stat(path.Join(dir, name)); dir != "" && err == nil && info.Mode().IsRegular() {
			return path.Join(dir, name)
		}
	}
	return ""
}

// CredentialProviders returns the clouds' plugins of the first directory that
// has any, since the kubelet takes only one.
func CredentialProviders(root rootfs.FS, dirs ...string) []string {
	var names, theirDirs []string
	for _, c := range clouds.All() {
		for _, plugin := range c.CredentialPlugins {
			names, theirDirs = append(names, plugin.Program), append(theirDirs, plugin.Dir)
		}
	}
	slices.Sort(names)
	for _, dir := range slices.Concat(theirDirs, dirs) {
		var found []string
		for _, name := range names {
			if program := Find(root, name, dir); program != "" {
				found = append(found, program)
			}
		}
		if found != nil {
			return found
		}
	}
	return nil
}
