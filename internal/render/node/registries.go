package node

import (
	"maps"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"nodeagent/internal/config/containerd"
	"nodeagent/internal/config/settings"
	"nodeagent/internal/metadata/clouds"
	"nodeagent/internal/plan"
	"nodeagent/internal/text/tree"
	"nodeagent/internal/text/yamltext"
	"nodeagent/internal/units"
)

// credentialPlugins returns each known plugin's entry, by the name of its program.
func credentialPlugins() map[string]tree.Tree {
	entries := map[string]tree.Tree{}
	for _, c := range clouds.All() {
		for _, plugin := range c.CredentialPlugins {
			entry := tree.Tree{"defaultCacheDuration": plugin.CacheDuration, "matchImages": plugin.MatchImages}
			if plugin.Args != nil {
				entry["args"] = plugin.Args
			}
			entries[plugin.Program] = entry
		}
	}
	return entries
}

func (b *builder) credentialProviders(programs []string) string {
	var providers []tree.Tree
	for _, program := range programs {
		entry := tree.Tree{"name": path.Base(program), "apiVersion": "credentialprovider.kubelet.k8s.io/v1"}
		tree.Merge(entry, credentialPlugins()[path.Base(program)])
		providers = append(providers, entry)
	}
	const file = plan.ConfigDir + "/credential-providers.yaml"
	config := tree.Tree{
		"apiVersion": "kubelet.config.k8s.io/v1", "kind": "CredentialProviderConfig", "providers": providers,
	}
	b.plan.Add(plan.Public(file, yamltext.Marshal(config)))
	return file
}

const dockerHub = "docker.io"

func hasMirrors(config containerd.Config) bool {
	return len(tree.Get[tree.Tree](config, config.ImagesPath("registry", "mirrors")...)) > 0
}

// registries adds the user's mirrors of Docker Hub. containerd refuses the old form of
// mirrors beside a directory of hosts files, so where there are both the mirrors move into that.
func (b *builder) registries(config containerd.Config) {
	path, urls := config.ImagesPath("registry"), settings.Strings(b.Node.Mirrors)
	if len(urls) == 0 && tree.Get[tree.Tree](config, path...) == nil {
		return
	}
	registry := tree.Branch(config, path...)
	dir, _, _ := strings.Cut(tree.Get[string](registry, "config_path"), ":")
	if dir == "" && hasMirrors(config) {
		if len(urls) > 0 {
			tree.SetStrings(registry, urls, "mirrors", dockerHub, "endpoint")
		}
		return
	}
	if dir == "" && len(urls) > 0 {
		dir = "/etc/containerd/certs.d"
		registry["config_path"] = dir
	}
	mirrors := tree.Get[tree.Tree](registry, "mirrors")
	for _, host := range slices.Sorted(maps.Keys(mirrors)) {
		if host != dockerHub || len(urls) == 0 {
			b.hostsFile(dir, host, tree.Strings(mirrors, host, "endpoint"), true)
		}
	}
	if len(mirrors) > 0 {
		delete(registry, "mirrors")
	}
	b.hostsFile(dir, dockerHub, urls, false)
}

// hostsFile lists a registry's mirrors. whole says that a URL's path is that of the API, as in the old form.
func (b *builder) hostsFile(dir, host string, urls []string, whole bool) {
	if len(urls) == 0 {
		return
	}
	var text []byte
	switch {
	case host == "*":
		host = "_default"
	case host == dockerHub:
		text = []byte("server = 'https://registry-1.docker.io'\n")
	case strings.Contains(host, "/") || strings.HasPrefix(host, "."):
		b.problems.Errorf(b.Place("CONTAINERD_CONFIG"), "the mirrors of %.80q are not those of a registry's host", host)
	}
	// The order of the tables is the order in which they are tried.
	for i, mirror := range urls {
		if slices.Contains(urls[:i], mirror) {
			continue
		}
		key, _ := toml.Marshal(map[string]bool{mirror: true}) // a string always encodes
		quoted := strings.TrimSuffix(string(key), " = true\n")
		text = append(text, "\n[host."+quoted+"]\ncapabilities = ['pull', 'resolve']\n"...)
		if u, err := url.Parse(mirror); whole && err == nil && u.Host != "" && strings.Trim(u.Path, "/") != "" {
			text = append(text, "override_path = true\n"...)
		}
	}
	b.plan.Add(plan.Public(path.Join(dir, host, "hosts.toml"), text))
}

const proxyFile = plan.ConfigDir + "/proxy.env"

func (b *builder) proxyEnvironment() {
	vars := b.Proxy.Environment()
	for name, value := range b.Proxy.Environment() {
		vars[strings.ToLower(name)] = value
	}
	if len(vars) > 0 {
		b.plan.Add(plan.Secret(proxyFile, units.Environment(vars)))
	}
}

// environmentFile returns the directive that gives a unit the proxy, if there is one.
func (b *builder) environmentFile() []string {
	if _, ok := b.plan.File(proxyFile); ok {
		return []string{"EnvironmentFile=" + proxyFile}
	}
	return nil
}
