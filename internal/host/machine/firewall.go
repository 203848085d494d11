package machine

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"golang.org/x/sys/unix"

	"nodeagent/internal/host/command"
	"nodeagent/internal/plan"
)

// FirewallRules counts the rules that the kernel has in the agent's table. It asks
// over netlink, since running nft every few seconds would cost more than all else that an idle daemon does.
func FirewallRules() (int, error) {
	table := attribute(unix.NFTA_RULE_TABLE, strings.Fields(plan.FirewallTable)[1])
	rules, err := askKernel(unix.NETLINK_NETFILTER, unix.NFNL_SUBSYS_NFTABLES<<8|unix.NFT_MSG_GETRULE, unix.NLM_F_DUMP,
		append([]byte{unix.NFPROTO_INET, unix.NFNETLINK_V0, 0, 0}, table...))
	if errors.Is(err, unix.ENOENT) { // so newer kernels say that there is no such table
		return 0, nil
	}
	return rules, err
}

// DropFirewall deletes the agent's table, if it is there. A plan with no rules names no nft.
func DropFirewall(ctx context.Context, nft string) error {
	_, err := command.Run(ctx, cmp.Or(nft, "nft"), "add table "+plan.FirewallTable+"; delete table "+plan.FirewallTable)
	return err
}

// LoadFirewall loads the agent's rules.
func LoadFirewall(ctx context.Context, nft string) error {
	_, err := command.Run(ctx, nft, "-f", plan.Firewall)
	return err
}
