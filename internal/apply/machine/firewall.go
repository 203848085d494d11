package machine

import (
	"context"
	"strings"

	"nodeagent/internal/plan"
	"nodeagent/internal/sys/command"
)

// HasFirewall reports whether the kernel has the agent's table.
func HasFirewall(ctx context.Context, nft string) bool {
	_, err := command.Run(ctx, nft, append([]string{"list", "table"}, strings.Fields(plan.FirewallTable)...)...)
	return err == nil
}

// LoadFirewall loads the agent's rules.
func LoadFirewall(ctx context.Context, nft string) error {
	_, err := command.Run(ctx, nft, "-f", plan.Firewall)
	return err
}
