package agent

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"nodeagent/internal/await"
	"nodeagent/internal/command"
	"nodeagent/internal/health"
	"nodeagent/internal/host"
	"nodeagent/internal/kube"
	"nodeagent/internal/kubeapi"
	"nodeagent/internal/master"
	"nodeagent/internal/node"
	"nodeagent/internal/plan"
	"nodeagent/internal/state"
	"nodeagent/internal/systemd"
	"nodeagent/internal/tree"
)

const (
	// registrationTime is how long kube-proxy is held back for its Node.
	registrationTime = 5 * time.Second
	// admissionTime is how long a kubelet is held back for the master.
	admissionTime = 30 * time.Second
	// controllersTime is how long tokens are held back for the controller manager.
	controllersTime = 15 * time.Second
)

const apiServerUnit = "kube-apiserver.service"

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
	for _, fault := range host.PrepareKernel(ctx, d.plan.Modules, d.plan.Sysctls) {
		a.warn(fault.Error())
	}
	if m.st.Trial != nil {
		if err := s.try(ctx); err != nil {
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
		if changed && unit.Name == master.EtcdUnit && slices.Contains(s.st.Pending, apiServerUnit) { // without etcd its stop takes a minute
			err = s.Systemd.Stop(ctx, apiServerUnit)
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

// admitNodes puts the cluster's objects in place, its tokens among them. A new
// cluster first waits until it can sign, so that no kubelet asks in vain.
func (s *starter) admitNodes(ctx context.Context) error {
	if !s.d.Master || s.goal.Node == health.Unreachable {
		return nil
	}
	if err := s.awaitStage(ctx, plan.Control, "the controller manager and the scheduler"); err != nil || s.stale {
		return err
	}
	if api, err := s.checker.API(); err == nil && len(s.st.Good) == 0 {
		brief, cancel := context.WithTimeout(ctx, controllersTime)
		defer cancel()
		// The controllers all begin together, and one makes this at once. The user may have turned that one off.
		_ = await.Wait{Log: s.Log, What: "the controllers to run", Pace: await.Every(80 * time.Millisecond)}.Until(brief, func(ctx context.Context) error {
			if err := api.Get(ctx, "/api/v1/namespaces/default/configmaps/kube-root-ca.crt", nil); err != nil {
				return await.NotYet("%w", err)
			}
			return nil
		})
		s.Status.Mark("controllers running")
	}
	return s.withAPI(ctx, "the API server to take the cluster's objects", func(ctx context.Context, api *kubeapi.Client) error {
		return api.Keep(ctx, s.d.plan.Objects)
	})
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
	archives, err := host.NewImages(s.Root, s.d.containerdRoot())
	if err == nil && len(archives) > 0 {
		err = s.await(ctx, "containerd", health.Goal{Running: []string{plan.Containerd}})
	}
	if err != nil {
		return err
	}
	for _, archive := range archives {
		s.Log.Info("importing " + archive)
		if err := host.ImportImage(ctx, s.d.host.Programs["ctr"], node.ContainerdSocket(s.d.Settings, s.d.host), s.d.containerdRoot(), archive); err != nil {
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

// awaitAdmission holds a new node's kubelet back until the master lets it join,
// for which it would back off. Static pods need no master, so it is not for long.
func (s *starter) awaitAdmission(ctx context.Context) {
	if s.d.Master || s.st.Trial != nil || len(s.st.Good) > 0 || s.Root.Exists(plan.KubeletClientCert) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, admissionTime)
	defer cancel()
	// The wait for health reports what is still wrong.
	_ = await.Wait{Log: s.Log, What: "the master to let nodes join"}.Until(ctx, func(ctx context.Context) error {
		if err := s.checker.CanJoin(ctx); err != nil {
			return await.NotYet("%w", err)
		}
		return nil
	})
}

func (d *desired) containerdRoot() string { return node.ContainerdRoot(d.Settings, d.host) }

func (d *desired) firewallMissing(ctx context.Context) bool {
	if _, planned := d.plan.File(plan.Firewall); !planned {
		return false
	}
	_, err := command.Run(ctx, d.host.Programs["nft"], append([]string{"list", "table"}, strings.Fields(plan.FirewallTable)...)...)
	return err != nil
}

// startProxy holds kube-proxy back until the Node is there, for which it would
// back off. On trial it is not touched until the kubelet has passed.
func (s *starter) startProxy(ctx context.Context) error {
	if !slices.ContainsFunc(s.units(plan.Registered), func(name string) bool { return slices.Contains(s.st.Pending, name) }) {
		return s.start(ctx, plan.Registered)
	}
	brief, cancel := ctx, context.CancelFunc(func() {})
	if s.st.Trial == nil {
		brief, cancel = context.WithTimeout(ctx, registrationTime)
	}
	defer cancel()
	goal := health.Goal{Node: min(s.goal.Node, health.Registered)}
	for _, name := range []string{plan.Containerd, plan.Kubelet} {
		if s.goal.Has(name) {
			goal.Running = append(goal.Running, name)
		}
	}
	if err := s.await(brief, "the Node to register", goal); err != nil && (brief.Err() == nil || ctx.Err() != nil) {
		return err
	}
	return s.start(ctx, plan.Registered)
}

// kickKubelet restarts a kubelet that began to join before the master could let
// it. It would otherwise sit out its own back-off, of up to several seconds.
func (s *starter) kickKubelet(ctx context.Context) func(health.Report) error {
	const backedOff = 2 * time.Second
	refused, kicked := false, false
	return func(r health.Report) error {
		switch {
		case kicked || s.d.Master || r.NodeFault == nil:
		case r.Node == health.Unreachable:
			refused = true
		case refused && r.Node == health.Reached && errors.Is(r.NodeFault, health.ErrNoCertificate):
			kicked = true
			if started, err := s.Systemd.Started(ctx, plan.Kubelet); err == nil && time.Since(started) > backedOff {
				s.Log.Info("the master now lets nodes join; restarting " + plan.Kubelet)
				return s.Systemd.Restart(ctx, plan.Kubelet)
			}
		}
		return nil
	}
}

// finishNode does what the kubelet does only when it registers, or may not do at all.
func (s *starter) finishNode(ctx context.Context) error {
	labels := node.Labels(s.d.Settings)
	if s.d.Master {
		labels[kube.ControlPlane] = ""
	}
	first := s.st.Labels == nil
	if !first && !slices.Equal(s.st.Taints, s.d.Node.Taints) {
		s.Log.Warn("the changed taints were not applied, since a Node takes them only when it registers; use kubectl taint")
	}
	s.st.Taints = s.d.Node.Taints
	if !first && maps.Equal(s.st.Labels, labels) {
		return nil
	}
	patch := tree.Tree{}
	for key := range s.st.Labels {
		patch[key] = nil
	}
	for key, value := range labels {
		patch[key] = value
	}
	return s.withAPI(ctx, "the Node to take its labels", func(ctx context.Context, api *kubeapi.Client) error {
		if err := checkNotNewer(ctx, api, s.d); err != nil {
			return await.Stop(err)
		}
		if err := api.Patch(ctx, kubeapi.NodePath(s.d.Name), tree.Tree{"metadata": tree.Tree{"labels": patch}}); err != nil {
			return fmt.Errorf("labelling the Node: %w", err)
		}
		s.st.Labels = labels
		return nil
	})
}
