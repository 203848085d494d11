package agent

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"nodeagent/internal/gather/host"
	"nodeagent/internal/plan"
	"nodeagent/internal/plan/step"
	"nodeagent/internal/reconcile"
	"nodeagent/internal/render/node"
	"nodeagent/internal/state/store"
	"nodeagent/internal/sys/await"
)

// dhcpTime is how long after the machine's start it may still be about to get a default route.
const dhcpTime = time.Minute

// awaitNetwork comes before a plan is acted on, which has the address and MTU of that route's interface.
func (j *job) awaitNetwork() []action {
	early := func() bool { return host.StartedWithin(j.Root, dhcpTime) }
	if j.rendered.plan == nil || j.rendered.Host.MTU != 0 || j.request.Intent == reconcile.Repair ||
		!j.target.Steps.Has(step.Services) || !early() {
		return nil
	}
	return []action{onHost(nil, func(ctx context.Context) error {
		return j.retry(ctx, "a default route", func(context.Context) error {
			if j.Host.Facts().MTU == 0 && early() {
				return await.NotYet("the host has none")
			}
			return nil
		})
	})}
}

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
