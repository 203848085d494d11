package services

import (
	"context"

	"nodeagent/internal/node/action"
	"nodeagent/internal/plan"
)

// lacksRules reports whether the kernel is known not to have a plan's rules.
func (m *Manager) lacksRules(ctx context.Context, p *plan.Plan) (bool, error) {
	file, planned := p.File(plan.Firewall)
	if !planned {
		return false, nil
	}
	return m.host.FirewallDiffers(ctx, p.Tools.Nft, file.Data)
}

// CheckFirewall is a check for drift.
func (m *Manager) CheckFirewall(ctx context.Context, p *plan.Plan) string {
	if lacks, _ := m.lacksRules(ctx, p); lacks { // The next check asks the kernel again.
		return "the firewall rules have changed"
	}
	return ""
}

// Firewall returns the action that loads the plan's firewall rules, or removes an earlier plan's if this one has none.
// changed is true if the file of rules is new or different.
func (s *Starter) Firewall(changed bool) action.Action {
	m := s.manager
	if _, planned := s.plan.File(plan.Firewall); !planned {
		return action.If(func(ctx context.Context) (string, error) {
			loaded, _ := m.host.HasFirewall() // A kernel without nftables has no rules.
			return action.When(loaded, "remove the agent's firewall rules")(ctx)
		}, func(context.Context) error { return m.host.DropFirewall() })
	}
	return action.If(func(ctx context.Context) (string, error) {
		lacks, err := m.lacksRules(ctx, s.plan)
		needed := lacks || (err != nil && m.live) || (changed && s.restarts.Pending(plan.Kubelet))
		return action.When(needed, "load the firewall rules in "+plan.Firewall)(ctx)
	}, func(ctx context.Context) error {
		if s.restarts.Pending(plan.Kubelet) { // The kubelet's unit loads the rules as it starts.
			return nil
		}
		m.log.Info("loading the firewall rules, which were missing or changed")
		return m.host.LoadFirewall(ctx, s.plan.Tools.Nft)
	})
}
