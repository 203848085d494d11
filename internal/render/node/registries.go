package node

import (
	"path"
	"strings"

	"github.com/pelletier/go-toml/v2"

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

// mirrors points containerd's pulls from Docker Hub at the user's mirrors.
func (b *builder) mirrors(registry tree.Tree) {
	urls := settings.Strings(b.Node.Mirrors)
	if len(tree.Get[tree.Tree](registry, "mirrors")) > 0 { // containerd refuses the old form beside the new
		tree.Set(registry, urls, "mirrors", "docker.io", "endpoint")
		return
	}
	if tree.Get[string](registry, "config_path") == "" {
		registry["config_path"] = "/etc/containerd/certs.d"
	}
	dir, _, _ := strings.Cut(tree.Get[string](registry, "config_path"), ":")
	// The order of the tables is the order in which they are tried.
	text := []byte("server = 'https://registry-1.docker.io'\n")
	seen := map[string]bool{}
	for _, url := range urls {
		key, _ := toml.Marshal(map[string]bool{url: true}) // a string always encodes
		if !seen[url] {
			quoted := strings.TrimSuffix(string(key), " = true\n")
			text = append(text, "\n[host."+quoted+"]\ncapabilities = ['pull', 'resolve']\n"...)
		}
		seen[url] = true
	}
	b.plan.Add(plan.Public(path.Join(dir, "docker.io/hosts.toml"), text))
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
