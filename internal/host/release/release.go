// Package release downloads archives of binaries into /opt/kubernetes, each
// into a directory of its own that appears only once it is whole and verified.
package release

import (
	"crypto/sha256"
	"fmt"
	"path"
	"slices"
	"strings"

	"nodeagent/internal/config/kube"
	"nodeagent/internal/config/settings"
	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/plan"
	"nodeagent/internal/plan/step"
)

// Store is a directory of releases, with a link to the current and the previous one.
type Store string

// The stores.
const (
	Kubernetes Store = plan.ReleaseDir + "/releases"
	CNI        Store = plan.ReleaseDir + "/cni"
)

// Current is the link to the release in use.
func (s Store) Current() string { return string(s) + "/current" }

func (s Store) previous() string { return string(s) + "/previous" }

// Release is one archive, and the binaries to take from it.
type Release struct {
	settings.Archive
	Store Store
	// Variable is the name of the setting that lists the mirrors.
	Variable string
	// Needs are the binaries that the archive must hold. Keeps are also unpacked if present; nil means every binary.
	Needs, Keeps []string
}

// Programs returns the Kubernetes programs that a host runs.
func Programs(master bool) []string {
	var names []string
	for _, c := range kube.Components() {
		if master || c == kube.Kubelet || c == kube.Proxy {
			names = append(names, string(c))
		}
	}
	return names
}

// Wanted returns the releases that the settings name.
func Wanted(s *settings.Settings) []Release {
	keeps := []string{}
	if s.Master || s.Software.AnyRole {
		keeps = append(Programs(true), "kubectl")
	}
	return slices.DeleteFunc([]Release{
		{s.Software.Kubernetes, Kubernetes, "SERVER_BINARY_TAR_URL", Programs(s.Master), keeps},
		{s.Software.CNI, CNI, "CNI_STORAGE_URL_BASE", []string{"loopback"}, nil},
	}, func(r Release) bool { return len(r.Mirrors) == 0 })
}

// id uses the hash if there is one, so that changing the mirror does not change the release.
func (r Release) id() string {
	if r.Hash != "" {
		return r.Hash[:40]
	}
	return fmt.Sprintf("url-%.16x", sha256.Sum256([]byte(settings.Shown(r.Mirrors[0]))))
}

// Dir is the directory of the binaries.
func (r Release) Dir() string { return path.Join(string(r.Store), r.id()) }

// Present reports whether the release has been downloaded.
func (r Release) Present(root rootfs.FS) bool {
	return !slices.ContainsFunc(r.Needs, func(name string) bool { return !root.Exists(r.Dir() + "/" + name) })
}

// Action describes the download.
func (r Release) Action() plan.Action {
	return plan.Action{Step: step.Release, What: "download " + settings.Shown(r.Mirrors[0]) + " into " + r.Dir()}
}

// Links returns the links that make this the current release.
func (r Release) Links(root rootfs.FS) []plan.File {
	links := []plan.File{plan.Link(r.Store.Current(), r.id())}
	previous, err := root.Readlink(r.Store.Current())
	if previous == r.id() {
		previous, err = root.Readlink(r.Store.previous())
	}
	if err == nil {
		links = append(links, plan.Link(r.Store.previous(), previous))
	}
	for i := range links {
		links[i].Keep = true // a release that an image was preloaded with stays
	}
	return plan.InStep(step.Release, links...)
}

// Prune removes all releases but the current, the previous, and any that the text of a unit names.
func (s Store) Prune(root rootfs.FS, unit string) error {
	keep := []string{"current", "previous"}
	for _, link := range []string{s.Current(), s.previous()} {
		target, _ := root.Readlink(link) // a missing link protects nothing
		keep = append(keep, target)
	}
	dirs, err := root.List(string(s), "*")
	for _, dir := range dirs {
		name := path.Base(dir)
		if made().MatchString(name) && !slices.Contains(keep, name) && !strings.Contains(unit, dir+"/") {
			if err := root.RemoveAll(dir); err != nil {
				return err
			}
		}
	}
	return err
}
