package node

import (
	"strings"

	"nodeagent/internal/config/settings"
	"nodeagent/internal/plan"
	"nodeagent/internal/units"
)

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

// ProxyDirective returns the directive that sets a unit's proxy, if a proxy is configured.
func ProxyDirective(proxy settings.Proxy) []string {
	if len(proxy.Environment()) > 0 {
		return []string{"EnvironmentFile=" + proxyFile}
	}
	return nil
}
