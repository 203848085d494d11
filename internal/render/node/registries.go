package node

import (
	"cmp"
	"maps"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"nodeagent/internal/config/containerd"
	"nodeagent/internal/config/settings"
	"nodeagent/internal/plan"
	"nodeagent/internal/text/tree"
)

const (
	dockerHub = settings.DockerHub
	// dockerHubAPI is the host that serves Docker Hub's API.
	dockerHubAPI = "registry-1." + dockerHub
)

func hasMirrors(config containerd.Config) bool {
	return len(tree.Get[tree.Tree](config, config.ImagesPath("registry", "mirrors")...)) > 0
}

// hosts is one registry's hosts.toml.
type hosts struct {
	mirrors []string
	// whole is true if a mirror's path is the complete API path, as in the old format.
	whole bool
}

// registries adds the user's registries and mirrors. containerd refuses the old form of
// mirrors beside a directory of hosts files, so where there are both the mirrors move into that.
func (b *builder) registries(config containerd.Config) {
	path, files := config.ImagesPath("registry"), map[string]hosts{}
	if len(b.Node.Mirrors) > 0 {
		files[dockerHub] = hosts{mirrors: settings.Strings(b.Node.Mirrors)}
	}
	for host, r := range b.Node.Registries {
		if len(r.Mirrors)+len(r.CA) > 0 {
			files[host] = hosts{mirrors: settings.Strings(r.Mirrors)}
		}
		if r.Username != "" { // containerd matches by host, so a mirror never gets this login
			login := tree.Tree{"username": r.Username, "password": r.Password}
			tree.Set(config, login, slices.Concat(path, []string{"configs", apiHost(host), "auth"})...)
		}
	}
	if len(files) == 0 && tree.Get[tree.Tree](config, path...) == nil {
		return
	}
	registry := tree.Branch(config, path...)
	dir, _, _ := strings.Cut(tree.Get[string](registry, "config_path"), ":")
	if dir == "" && hasMirrors(config) && (len(files) == 0 || len(b.Node.Mirrors) > 0) {
		if len(files) > 0 {
			tree.SetStrings(registry, files[dockerHub].mirrors, "mirrors", dockerHub, "endpoint")
		}
		return
	}
	if dir == "" && len(files) > 0 {
		dir = "/etc/containerd/certs.d"
		registry["config_path"] = dir
		b.checkOldTLS(registry)
	}
	for host := range tree.Get[tree.Tree](registry, "mirrors") {
		if urls := tree.Strings(registry, "mirrors", host, "endpoint"); len(files[host].mirrors) == 0 && urls != nil {
			files[host] = hosts{urls, true}
		}
	}
	if hasMirrors(config) {
		delete(registry, "mirrors")
	}
	for _, host := range slices.Sorted(maps.Keys(files)) {
		b.hostsFile(dir, host, files[host])
	}
}

func apiHost(host string) string {
	if host == dockerHub {
		return dockerHubAPI
	}
	return host
}

func (b *builder) checkOldTLS(registry tree.Tree) {
	for _, host := range slices.Sorted(maps.Keys(tree.Get[tree.Tree](registry, "configs"))) {
		if len(b.Node.Registries) > 0 && tree.Get[tree.Tree](registry, "configs", host, "tls") != nil {
			b.problems.Errorf(b.Place("REGISTRIES"), "containerd refuses this beside the table tls that its "+
				"configuration has for %.80q; remove that, and give the host's ca here", host)
		}
	}
}

// hostsFile lists a registry's mirrors, in the order in which they are tried, and whom to trust.
func (b *builder) hostsFile(dir, host string, h hosts) {
	var text string
	authority := func(host string) string { return path.Join(dir, host, "ca.pem") }
	trust := func(hosts ...string) {
		for _, host := range hosts {
			if len(b.Node.Registries[host].CA) > 0 {
				text += "ca = " + tomlText(authority(host)) + "\n"
				return
			}
		}
	}
	if ca := b.Node.Registries[host].CA; len(ca) > 0 {
		b.plan.Add(plan.Public(authority(host), ca.PEM()))
	}
	if strings.Contains(host, "/") || strings.HasPrefix(host, ".") {
		b.problems.Errorf(b.Place("CONTAINERD_CONFIG"), "the mirrors of %.80q are not those of a registry's host", host)
	}
	if _, named := b.Node.Registries[host]; named || host == dockerHub {
		text = "server = " + tomlText("https://"+apiHost(host)) + "\n"
	}
	trust(host)
	if len(h.mirrors) == 0 { // containerd 1.6 ignores a file without this
		text += "\n[host]\n"
	}
	for i, mirror := range h.mirrors {
		if slices.Contains(h.mirrors[:i], mirror) {
			continue
		}
		text += "\n[host." + tomlText(mirror) + "]\ncapabilities = ['pull', 'resolve']\n"
		u, _ := url.Parse(mirror) // containerd reports an invalid URL in the image's file
		u = cmp.Or(u, &url.URL{})
		trust(strings.ToLower(u.Host), host)
		if h.whole && u.Host != "" && strings.Trim(u.Path, "/") != "" {
			text += "override_path = true\n"
		}
	}
	if host == "*" {
		host = "_default"
	}
	b.plan.Add(plan.Public(path.Join(dir, host, "hosts.toml"), []byte(text)))
}

func tomlText(s string) string {
	line, _ := toml.Marshal(map[string]string{"k": s}) // a string always encodes
	return strings.TrimSpace(strings.TrimPrefix(string(line), "k = "))
}
