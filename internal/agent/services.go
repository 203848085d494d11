package agent

import (
	"context"
	"errors"
	"slices"
	"time"

	"nodeagent/internal/await"
	"nodeagent/internal/node/health"
	"nodeagent/internal/plan"
	"nodeagent/internal/policy"
	"nodeagent/internal/state"
	"nodeagent/internal/state/store"
)

// healthTimeout bounds the wait for health, unless the caller has set a deadline.
const healthTimeout = 5 * time.Minute

// starter brings up one generation's units, each when it can succeed.
type starter struct {
	*job
	plan    *plan.Plan
	health  health.Source
	cluster Cluster
	// goal is what must be reached, and observe sees each report on the way.
	goal    state.Goal
	observe func(health.Report) error
	// stale says that other masters may have put newer objects in the cluster than
	// the stored input has, which it must not undo: that could bring back a token.
	stale bool
	// proven are the proofs that have passed.
	proven []string
	// addonFault ends the job once all else has been done.
	addonFault error
}

func (j *job) newStarter() *starter {
	s := &starter{job: j, plan: j.target.Plan}
	fromStore := j.request.Intent != policy.Apply && !j.target.Cause.GoesBack()
	applied := slices.Contains(j.state.Good, j.state.Current) && j.state.Labels != nil
	s.stale = fromStore && j.state.Node.Shared && applied
	j.unkept = j.unkept || (fromStore && j.state.Node.Shared && j.target.Cause == policy.NewPlan)
	return s
}

// services returns the action that starts what is stopped, restarts what has changed, and waits for health.
func (s *starter) services() action {
	j := s.job
	parts := slices.Concat(
		[]action{onHost(nil, s.prepareKernel), onHost(nil, s.try), onHost(nil, s.requireHealth)},
		s.bringUp(),
		[]action{onHost(nil, s.awaitHealth), onHost(nil, s.finishNode), onHost(nil, s.startUpload)},
		s.addons(),
	)
	frame := onHost(nil, func(ctx context.Context) error {
		if _, bounded := ctx.Deadline(); !bounded {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, healthTimeout)
			defer cancel()
		}
		s.health, s.cluster = j.Health(j.state.Node), j.Cluster(j.state.Node)
		defer s.health.Close()
		defer s.cluster.Close()
		_, err := j.perform(ctx, parts)
		return errors.Join(err, store.Save(j.Root, j.state))
	})
	frame.parts = parts
	return frame
}

// requireHealth sets the goal of all that follows a trial, from which on a job may be interrupted.
func (s *starter) requireHealth(ctx context.Context) error {
	s.watcher.setBusy(false)
	s.goal, s.observe = s.state.Node.Healthy(), s.kickKubelet(ctx)
	return nil
}

func (s *starter) awaitHealth(ctx context.Context) error {
	s.Status.Mark("units started")
	what := "the node to be registered"
	if s.goal.Node == state.Ready {
		what = "the node to be Ready"
	}
	if err := s.await(ctx, what, s.goal); err != nil {
		return err
	}
	s.Status.Mark("healthy")
	s.state.MarkGood()
	if s.Units.Outdated(ctx, plan.Containerd) { // its order at boot, which could wait
		return s.Units.Reload(ctx)
	}
	return nil
}

func (s *starter) await(ctx context.Context, what string, goal state.Goal) error {
	return health.Await(ctx, s.health, health.Wait{Log: s.Log, What: what, Goal: goal, Each: s.observe})
}

// awaitStage waits for as much of a stage as the goal asks.
func (s *starter) awaitStage(ctx context.Context, stage plan.Stage, what string) error {
	within := func(names []string) []string {
		return slices.DeleteFunc(slices.Clone(names),
			func(name string) bool { return s.plan.Unit(name).Stage != stage })
	}
	return s.await(ctx, what, state.Goal{Running: within(s.goal.Running), Well: within(s.goal.Well)})
}

func (a *Agent) retry(ctx context.Context, what string, do func(context.Context) error) error {
	return await.Wait{Log: a.Log, What: what}.Until(ctx, do)
}

// admitNodes puts the cluster's objects in place, its tokens among them. A new
// cluster first waits until it can sign, so that no kubelet asks in vain.
func (s *starter) admitNodes(ctx context.Context) error {
	if !s.plan.Node.Master || s.goal.Node == state.Unreachable {
		return nil
	}
	if err := s.awaitStage(ctx, plan.Control, "the controller manager and the scheduler"); err != nil || s.stale {
		return err
	}
	if len(s.state.Good) == 0 { // the user may have turned off the controller that shows this
		wait := await.Wait{Log: s.Log, What: "the controllers to run", Pace: await.Every(80 * time.Millisecond)}
		poll(ctx, controllersTime, wait, s.cluster.ControllersRun)
		s.Status.Mark("controllers running")
	}
	return s.retry(ctx, "the API server to take the cluster's objects", func(ctx context.Context) error {
		return s.cluster.Keep(ctx, s.plan.Objects)
	})
}
