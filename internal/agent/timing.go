package agent

import (
	"context"
	"errors"
	"slices"
	"time"

	"nodeagent/internal/kube/kubeapi"
	"nodeagent/internal/plan"
	"nodeagent/internal/sys/await"
	"nodeagent/internal/verify/health"
)

// A component that starts before it can succeed backs off for seconds. This
// file holds each back until then, and never for long.

const (
	// registrationTime is how long kube-proxy is held back for its Node.
	registrationTime = 5 * time.Second
	// admissionTime is how long a kubelet is held back for the master.
	admissionTime = 30 * time.Second
	// controllersTime is how long tokens are held back for the controller manager.
	controllersTime = 15 * time.Second
)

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
