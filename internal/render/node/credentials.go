package node

import (
	"path"

	"nodeagent/internal/metadata/clouds"
	"nodeagent/internal/plan"
	"nodeagent/internal/text/tree"
	"nodeagent/internal/text/yamltext"
)

// credentialPlugins returns each known plugin's entry, by the name of its binary.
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
