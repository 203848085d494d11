package agent

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"

	"nodeagent/internal/host/files"
	"nodeagent/internal/plan"
	"nodeagent/internal/render/node"
	"nodeagent/internal/state/store"
)

func (s *starter) prepareKernel(ctx context.Context) error {
	all := s.givenBack()
	maps.Copy(all, s.plan.Sysctls)
	for _, fault := range s.Host.PrepareKernel(ctx, s.plan.Modules, all) {
		s.warn(fault.Error())
	}
	set := maps.Clone(s.plan.Sysctls)
	maps.DeleteFunc(set, func(name, value string) bool { return !plan.SysctlMet(name, s.Host.Sysctl(name), value) })
	s.watcher.update(func() { s.watcher.sysctls = set })
	return nil
}

// givenBack returns the earlier values of the sysctls that have left SYSCTLS, so that a rollback undoes one.
// It notes those of the ones that are new, until the machine's next start.
func (s *starter) givenBack() map[string]string {
	record, users := store.RunDir(s.Root)+"/sysctls.json", node.UserSysctls(s.plan)
	earlier, kept := map[string]string{}, map[string]string{}
	data, _ := s.Root.ReadFile(record)
	_ = json.Unmarshal(data, &earlier) // then they last until that start
	for _, name := range users {
		kept[name] = cmp.Or(earlier[name], s.Host.Sysctl(name))
	}
	if !maps.Equal(earlier, kept) {
		data, _ = json.Marshal(kept) // strings always encode
		if err := s.Root.WriteFile(record, data, 0o600); err != nil {
			s.warn(err.Error())
		}
	}
	maps.DeleteFunc(earlier, func(name, value string) bool { return value == "" || slices.Contains(users, name) })
	return earlier
}

// lacksRules reports whether the kernel's table is known not to have a plan's rules.
func (m Machine) lacksRules(p *plan.Plan) (bool, error) {
	file, planned := p.File(plan.Firewall)
	if !planned {
		return false, nil
	}
	rules, err := m.Host.FirewallRules()
	return err == nil && rules != node.FirewallRules(file.Data), err
}

func (s *starter) newFirewall(context.Context) (string, error) {
	if _, planned := s.plan.File(plan.Firewall); !planned {
		return "", nil
	}
	changed := slices.Contains(files.Changed(s.changes), plan.Firewall) && s.pending(plan.Kubelet)
	if lacks, err := s.lacksRules(s.plan); !changed && !lacks && (err == nil || !s.Live) {
		return "", nil
	}
	return "load the firewall rules in " + plan.Firewall, nil
}

func (s *starter) loadFirewall(ctx context.Context) error {
	if s.pending(plan.Kubelet) { // its unit loads them as it starts
		return nil
	}
	s.Log.Info("loading the firewall rules, which were missing")
	return s.Host.LoadFirewall(ctx, s.plan.Tools.Nft)
}

// dropFirewall removes the rules of an earlier plan, if this one has none to replace them.
func (s *starter) dropFirewall() action {
	need := func(context.Context) (string, error) {
		if _, planned := s.plan.File(plan.Firewall); planned {
			return "", nil
		}
		if rules, _ := s.Host.FirewallRules(); rules == 0 { // a kernel that cannot be asked has none
			return "", nil
		}
		return "remove the agent's firewall rules", nil
	}
	return onHost(need, func(ctx context.Context) error { return s.Host.DropFirewall(ctx, s.plan.Tools.Nft) })
}
