package agent

import (
	"context"
	"errors"
	"slices"
	"time"

	"nodeagent/internal/await"
	"nodeagent/internal/kube/client"
	"nodeagent/internal/node/health"
	"nodeagent/internal/plan"
	"nodeagent/internal/state"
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

// poll waits a limited time for something that the boot can go on without.
func poll(ctx context.Context, limit time.Duration, w await.Wait, check func(context.Context) error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	_ = w.Until(ctx, func(ctx context.Context) error { // the wait for health reports what is still wrong
		if err := check(ctx); err != nil {
			return await.NotYet("%w", err)
		}
		return nil
	})
}

// awaitAdmission holds a new node's kubelet back until the master lets it join,
// for which it would back off. Static pods need no master, so it is not for long.
func (s *starter) awaitAdmission(ctx context.Context) error {
	joined := len(s.state.Good) > 0 || s.Root.Exists(plan.KubeletClientCert)
	if !s.plan.Node.Master && s.state.Verification == nil && !joined {
		poll(ctx, admissionTime, await.Wait{Log: s.Log, What: "the master to let nodes join"}, s.cluster.CanJoin)
	}
	return nil
}

// kickKubelet restarts a kubelet that began to join before the master could let
// it. It would otherwise sit out its own back-off, of up to several seconds.
func (s *starter) kickKubelet(ctx context.Context) func(health.Report) error {
	const backedOff = 2 * time.Second
	refused, kicked := false, false
	return func(r health.Report) error {
		switch {
		case kicked || s.plan.Node.Master || r.NodeFault == nil:
		case r.Node == state.Unreachable:
			refused = true
		case refused && r.Node == state.Reached && errors.Is(r.NodeFault, client.ErrNoCertificate):
			kicked = true
			if started, err := s.Units.Started(ctx, plan.Kubelet); err == nil && time.Since(started) > backedOff {
				s.Log.Info("the master now lets nodes join; restarting " + plan.Kubelet)
				return s.Units.Restart(ctx, plan.Kubelet)
			}
		}
		return nil
	}
}

// awaitRegistration holds kube-proxy back until the Node is there, for which it
// would back off. On trial it is not touched until the kubelet has passed.
func (s *starter) awaitRegistration(ctx context.Context) error {
	waiting := func(u plan.Unit) bool { return u.Stage == plan.Registered && s.pending(u.Name) }
	if !slices.ContainsFunc(s.plan.Units, waiting) {
		return nil
	}
	brief, cancel := ctx, context.CancelFunc(func() {})
	if s.state.Verification == nil {
		brief, cancel = context.WithTimeout(ctx, registrationTime)
	}
	defer cancel()
	goal := state.Goal{Node: min(s.goal.Node, state.Registered)}
	for _, name := range []string{plan.Containerd, plan.Kubelet} {
		if s.goal.Has(name) {
			goal.Running = append(goal.Running, name)
		}
	}
	if err := s.await(brief, "the Node to register", goal); err != nil && (brief.Err() == nil || ctx.Err() != nil) {
		return err
	}
	return nil
}
