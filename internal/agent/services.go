package agent

import (
	"context"
	"errors"
	"slices"
	"strings"

	"nodeagent/internal/apply/machine"
	"nodeagent/internal/kube/kubeapi"
	"nodeagent/internal/plan"
	"nodeagent/internal/render/node"
	"nodeagent/internal/state"
	"nodeagent/internal/sys/await"
	"nodeagent/internal/sys/command"
	"nodeagent/internal/sys/systemd"
	"nodeagent/internal/verify/health"
)

// starter starts one generation's units, each when it can succeed.
type starter struct {
	*Agent
	st      *state.State
	d       *desired
	checker *health.Checker
	// goal is what must be reached, and watch sees each report on the way.
	goal  health.Goal
	watch func(health.Report) error
	// stale says that other masters may have put newer objects in the cluster than
	// this generation has, which it must not undo: that could bring back a token.
	stale bool
}

// runServices starts what is stopped, restarts what has changed, and waits for health.
func (a *Agent) runServices(ctx context.Context, m *move, d *desired) (err error) {
	if !a.Root.Live() {
		return nil
	}
	if err := a.enterEtcd(ctx, d); err != nil {
		return err
	}
	ctx, cancel := withHealthTimeout(ctx)
	defer cancel()
	s := &starter{Agent: a, st: m.st, d: d, checker: &health.Checker{Subject: m.st.Node.Subject, Systemd: &a.Systemd}}
	s.stale = m.stored && m.st.Node.Shared && slices.Contains(m.st.Good, m.st.Current)
	defer s.checker.Close()
	defer func() { err = errors.Join(err, m.st.Save(a.Root)) }()
	for _, fault := range machine.PrepareKernel(ctx, d.plan.Modules, d.plan.Sysctls) {
		a.warn(fault.Error())
	}
	if m.st.Trial != nil {
		if err := s.try(ctx, !m.fresh); err != nil {
			return err
		}
	}
	a.setBusy(false)
	s.goal, s.watch = s.checker.Healthy(), s.kickKubelet(ctx)
	if err := s.startAll(ctx); err != nil {
		return err
	}
	what := "the node to be " + map[health.Level]string{health.Ready: "Ready", health.Registered: "registered"}[s.goal.Node]
	if err := s.await(ctx, what, s.goal); err != nil {
		return err
	}
	a.Status.Mark("healthy")
	m.st.MarkGood()
	if stale, _ := systemd.Property[bool](ctx, &a.Systemd, plan.Containerd, "Unit", "NeedDaemonReload"); stale { // its order, which could wait
		err = a.Systemd.Reload(ctx)
	}
	if err := errors.Join(err, s.finishNode(ctx)); err != nil {
		return err
	}
	return s.applyAddons(ctx)
}

func (s *starter) await(ctx context.Context, what string, goal health.Goal) error {
	return s.checker.Await(ctx, health.Wait{Log: s.Log, What: what, Goal: goal, Each: s.watch})
}

func (s *starter) startAll(ctx context.Context) error {
	names := s.checker.Names()
	for _, name := range slices.Clone(s.st.Pending) {
		if !slices.Contains(names, name) { // it has left the plan
			if err := s.Systemd.Stop(ctx, name); err != nil {
				return err
			}
			s.done(name)
		}
	}
	for _, do := range []func(context.Context) error{s.startBase, s.startControl, s.startKubelet, s.admitNodes, s.startProxy} {
		if err := do(ctx); err != nil {
			return err
		}
	}
	s.Status.Mark("units started")
	return nil
}

func (s *starter) done(name string) {
	s.st.Pending = slices.DeleteFunc(slices.Clone(s.st.Pending), func(other string) bool { return other == name })
	s.watchUnits(s.st)
}

func (s *starter) units(stage plan.Stage) []string {
	var names []string
	for _, u := range s.d.plan.Units {
		if u.Stage == stage {
			names = append(names, u.Name)
		}
	}
	return names
}

// start queues a stage's units. They go up in the order of the plan, and down in reverse.
func (s *starter) start(ctx context.Context, stage plan.Stage) error {
	states, err := s.Systemd.States(ctx, s.units(stage)...)
	for _, unit := range states {
		changed := slices.Contains(s.st.Pending, unit.Name)
		if changed && unit.Name == plan.Etcd && slices.Contains(s.st.Pending, plan.APIServer) { // without etcd its stop takes a minute
			err = s.Systemd.Stop(ctx, plan.APIServer)
		}
		switch {
		case err != nil:
		case unit.Stopped():
			s.Log.Info("starting " + unit.Name)
			err = s.Systemd.Start(ctx, unit.Name)
		case changed:
			s.Log.Info("restarting " + unit.Name)
			err = s.Systemd.Restart(ctx, unit.Name)
		}
		if err != nil {
			break
		}
		s.done(unit.Name)
	}
	return err
}

// awaitStage waits for as much of a stage as the goal asks.
func (s *starter) awaitStage(ctx context.Context, stage plan.Stage, what string) error {
	within := func(names []string) []string {
		return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !slices.Contains(s.units(stage), name) })
	}
	return s.await(ctx, what, health.Goal{Running: within(s.goal.Running), Well: within(s.goal.Well)})
}

func (s *starter) startBase(ctx context.Context) error { return s.start(ctx, plan.Base) }

func (s *starter) startControl(ctx context.Context) error {
	if !s.d.Master {
		return nil
	}
	if err := s.awaitStage(ctx, plan.Base, "etcd and the API server"); err != nil {
		return err
	}
	s.Status.Mark("API server ready")
	return s.start(ctx, plan.Control)
}

func (s *starter) withAPI(ctx context.Context, what string, do func(context.Context, *kubeapi.Client) error) error {
	return await.Wait{Log: s.Log, What: what}.Until(ctx, func(ctx context.Context) error {
		api, err := s.checker.API()
		if err != nil {
			return err
		}
		return do(ctx, api)
	})
}

func (s *starter) startKubelet(ctx context.Context) error {
	archives, err := machine.NewImages(s.Root, s.d.containerdRoot())
	if err == nil && len(archives) > 0 {
		err = s.await(ctx, "containerd", health.Goal{Running: []string{plan.Containerd}})
	}
	if err != nil {
		return err
	}
	for _, archive := range archives {
		s.Log.Info("importing " + archive)
		if err := machine.ImportImage(ctx, s.d.host.Programs["ctr"], node.ContainerdSocket(s.d.Settings, s.d.host), s.d.containerdRoot(), archive); err != nil {
			return err
		}
	}
	// A kubelet that starts loads the rules itself.
	if !slices.Contains(s.st.Pending, plan.Kubelet) && s.d.firewallMissing(ctx) {
		s.Log.Info("loading the firewall rules, which were missing")
		if _, err := command.Run(ctx, s.d.host.Programs["nft"], "-f", plan.Firewall); err != nil {
			return err
		}
	}
	s.awaitAdmission(ctx)
	return s.start(context.WithoutCancel(ctx), plan.Join)
}

func (d *desired) containerdRoot() string { return node.ContainerdRoot(d.Settings, d.host) }

func (d *desired) firewallMissing(ctx context.Context) bool {
	if _, planned := d.plan.File(plan.Firewall); !planned {
		return false
	}
	_, err := command.Run(ctx, d.host.Programs["nft"], append([]string{"list", "table"}, strings.Fields(plan.FirewallTable)...)...)
	return err != nil
}
