package node

import (
	"strings"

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

// environmentFile returns the directive that gives a unit the proxy, if there is one.
func (b *builder) environmentFile() []string {
	if _, ok := b.plan.File(proxyFile); ok {
		return []string{"EnvironmentFile=" + proxyFile}
	}
	return nil
}
