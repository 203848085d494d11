package services_test

import (
	"context"
	"slices"
	"strings"
	"testing"

	"go.uber.org/zap"

	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/host/systemd"
	"nodeagent/internal/logging"
	"nodeagent/internal/node/action"
	"nodeagent/internal/node/services"
	"nodeagent/internal/plan"
	"nodeagent/internal/state"
)

// machine is systemd and the list of pending restarts. A call to any other method of systemd's panics.
type machine struct {
	services.Units
	stopped, pending, jobs []string
}

func (m *machine) States(_ context.Context, names ...string) ([]systemd.State, error) {
	if slices.Contains(m.stopped, names[0]) {
		return []systemd.State{{Name: names[0], Active: "inactive"}}, nil
	}
	return []systemd.State{{Name: names[0], Active: "active"}}, nil
}

func (m *machine) job(verb, name string) error {
	m.jobs = append(m.jobs, verb+" "+strings.TrimSuffix(name, ".service"))
	if verb == "stop" {
		m.stopped = append(m.stopped, name)
	}
	return nil
}

func (m *machine) Start(_ context.Context, name string) error   { return m.job("start", name) }
func (m *machine) Restart(_ context.Context, name string) error { return m.job("restart", name) }
func (m *machine) Stop(_ context.Context, name string) error    { return m.job("stop", name) }
func (m *machine) Pending(unit string) bool                     { return slices.Contains(m.pending, unit) }

func (m *machine) Done(unit string) {
	m.pending = slices.DeleteFunc(m.pending, func(other string) bool { return other == unit })
}

func TestWhichUnitsAreTouched(t *testing.T) {
	p := &plan.Plan{Units: []plan.Unit{
		{Name: plan.Etcd, Stage: plan.Base}, {Name: plan.APIServer, Stage: plan.Base},
		{Name: plan.Kubelet, Stage: plan.Join},
	}}
	for want, m := range map[string]*machine{
		"":                {},
		"start etcd":      {stopped: []string{plan.Etcd}},
		"restart etcd":    {pending: []string{plan.Etcd}},
		"stop kube-proxy": {pending: []string{plan.Proxy}},
		"stop kube-apiserver, restart etcd, start kube-apiserver": {pending: []string{plan.Etcd, plan.APIServer}},
	} {
		log := zap.NewNop()
		s := services.New(log, logging.NewOnce(log), rootfs.FS(t.TempDir()), true, m, nil).Starter(p, m, nil,
			state.Goal{}, nil)
		err := action.PerformAll(t.Context(), append(s.StopRemoved(slices.Clone(m.pending)), s.Start(plan.Base)...))
		if got := strings.Join(m.jobs, ", "); err != nil || got != want || len(m.pending) > 0 {
			t.Errorf("got %q, want %q; still pending: %v; error: %v", got, want, m.pending, err)
		}
	}
}

type kernel struct {
	services.Host
	sysctls map[string]string
}

func (k kernel) Sysctl(name string) string { return k.sysctls[name] }

func TestPlanNamesTheSysctlsThatDiffer(t *testing.T) {
	m := services.New(zap.NewNop(), nil, "", true, nil,
		kernel{sysctls: map[string]string{"a.right": "1", "a.wrong": "0"}})
	p := &plan.Plan{Sysctls: map[string]string{"a.right": "1", "a.wrong": "1", "a.unknown": "1"}}
	if got, _ := m.PrepareKernel(p, false).Describe(t.Context()); got != "set the sysctls a.wrong" {
		t.Errorf("got %q", got)
	}
}
