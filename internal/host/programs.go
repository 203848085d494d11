package host

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"nodeagent/internal/command"
	"nodeagent/internal/kube"
	"nodeagent/internal/rootfs"
)

// BinDirs are the usual places for programs, in the order of search.
func BinDirs() []string {
	return []string{"/opt/kubernetes/bin", "/usr/local/bin", "/usr/bin", "/opt/bin", "/home/kubernetes/bin", "/usr/local/sbin", "/usr/sbin", "/sbin", "/bin"}
}

// CNIDirs are the usual places for CNI plugins.
func CNIDirs() []string { return []string{"/opt/cni/bin", "/usr/lib/cni", "/usr/libexec/cni"} }

// Find returns the path of a program in the first directory that has it, or "".
func Find(root rootfs.FS, name string, dirs ...string) string {
	for _, dir := range dirs {
		if info, err := root.Stat(path.Join(dir, name)); dir != "" && err == nil && info.Mode().IsRegular() {
			return path.Join(dir, name)
		}
	}
	return ""
}

// CredentialProviders returns the wanted plugins of the first directory that
// has any, since the kubelet takes only one.
func CredentialProviders(root rootfs.FS, names []string, dirs ...string) []string {
	for _, dir := range slices.Concat([]string{"/etc/eks/image-credential-provider"}, dirs) {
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

// Versions asks a kubelet for its version, once for as long as the file stays
// the same. Its zero value is ready for use.
type Versions struct {
	mu      sync.Mutex
	file    string
	version kube.Version
}

// Of returns the version of a Kubernetes program.
func (v *Versions) Of(ctx context.Context, program string) (kube.Version, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	info, err := rootfs.FS("").Stat(program)
	if err != nil {
		return kube.Version{}, err
	}
	file := fmt.Sprint(program, info.Size(), info.ModTime())
	if file == v.file {
		return v.version, nil
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	out, err := command.Run(ctx, program, "--version")
	if err != nil {
		return kube.Version{}, err
	}
	version, err := kube.ParseVersion(strings.TrimPrefix(out, "Kubernetes "))
	if err == nil {
		v.file, v.version = file, version
	}
	return version, err
}
