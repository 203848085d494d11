package services

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"nodeagent/internal/node/action"
	"nodeagent/internal/plan"
	"nodeagent/internal/render/node"
	"nodeagent/internal/state/store"
)

// PrepareKernel returns the action that loads a plan's kernel modules and sets its sysctls. What the kernel refuses is
// only a warning. isNew is true if the plan's modules or sysctls differ from the previous plan's.
func (m *Manager) PrepareKernel(p *plan.Plan, isNew bool) action.Action {
	describe := func(context.Context) (string, error) {
		if isNew {
			return "load the kernel modules and set the sysctls", nil
		}
		var unmet []string
		for _, name := range slices.Sorted(maps.Keys(p.Sysctls)) {
			if value := m.host.Sysctl(name); value != "" && !plan.SysctlMet(name, value, p.Sysctls[name]) {
				unmet = append(unmet, name)
			}
		}
		if len(unmet) == 0 {
			return "", nil
		}
		return "set the sysctls " + strings.Join(unmet, ", "), nil
	}
	return action.Ensure(describe, func(ctx context.Context) error {
		sysctls := m.removedSysctls(p)
		maps.Copy(sysctls, p.Sysctls)
		for _, fault := range m.host.PrepareKernel(ctx, p.Modules, sysctls) {
			m.once.Warn(fault.Error(), nil)
		}
		return nil
	})
}

// removedSysctls returns the original values of the sysctls that the user has removed from SYSCTLS, so that a rollback
// undoes them. It also records the original values of new ones, until the machine next boots.
func (m *Manager) removedSysctls(p *plan.Plan) map[string]string {
	record, users := store.RunDir(m.root)+"/sysctls.json", node.UserSysctls(p)
	original, kept := map[string]string{}, map[string]string{}
	data, _ := m.root.ReadFile(record)
	_ = json.Unmarshal(data, &original) // Without the record, a removed sysctl keeps its value until the next boot.
	for _, name := range users {
		kept[name] = cmp.Or(original[name], m.host.Sysctl(name))
	}
	if !maps.Equal(original, kept) {
		data, _ = json.Marshal(kept) // Strings always encode.
		if err := m.root.WriteFile(record, data, 0o600); err != nil {
			m.once.Warn("the sysctls' original values are not recorded", err)
		}
	}
	maps.DeleteFunc(original, func(name, value string) bool { return value == "" || slices.Contains(users, name) })
	return original
}
