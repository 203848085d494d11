package converge

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"time"

	"go.uber.org/zap"

	"nodeagent/internal/await"
	"nodeagent/internal/host/files"
	"nodeagent/internal/node/workloads"
	"nodeagent/internal/plan"
	"nodeagent/internal/policy"
	"nodeagent/internal/state"
	"nodeagent/internal/state/store"
	"nodeagent/internal/workload"
)

// probeInterval is how often a canary's soak runs a probe pod.
const probeInterval = 30 * time.Second

// measureWorkloads returns how workloads are doing before the change.
func (r *Run) measureWorkloads(ctx context.Context, current *plan.Plan, node state.Level) *state.Baseline {
	target := r.seen.target.Plan
	before := workloads.Before{
		Current: current, Checks: target.Checks, Node: node, Waived: r.seen.facts.Waived(),
		Pulls: workload.AffectsPulls(target, files.Changed(r.seen.changes)),
		Waits: r.loop.Daemon && !target.Node.Master && !r.seen.facts.Forced(),
	}
	return new(r.loop.Workloads.Baseline(ctx, before))
}

// verifyWorkloads returns why workloads are doing worse than before the change. If they are not, it returns the soak
// that is to follow, which may be nil.
func (r *Run) verifyWorkloads(ctx context.Context) (*state.Soak, *policy.Failure, error) {
	l, target, verification := r.loop, r.seen.target, *r.state.Verification
	if verification.Goal.Workloads == nil {
		return nil, nil, nil
	}
	verdict, err := l.Workloads.Verify(ctx, workloads.After{
		Plan: target.Plan, Baseline: *verification.Goal.Workloads, Resumed: target.Cause == policy.Drift,
	})
	if err != nil {
		return nil, nil, err
	}
	soak, failure := policy.AfterWorkloads(verification, r.state.Node, verdict, l.Daemon, l.Now())
	if soak != nil && soak.Inconclusive != "" {
		l.Log.Warn("the change stays, but has not passed yet", zap.String("reason", soak.Inconclusive))
	}
	return soak, failure, nil
}

// Soak goes on checking workloads after a change has passed verification, until ctx ends. It records a failure in the
// state, and the daemon then rolls the change back. stale is called when the daemon should look at the state.
func (l *Loop) Soak(ctx context.Context, stale func()) {
	// A daemon that starts during a soak does not know how recently the node lost the API server.
	probed, resumed := time.Now(), true
	for await.Sleep(ctx, await.NextBeat()) {
		st, err := l.States.Peek()
		holdsSlot := err == nil && l.Slots.Holds(st.Slot.Token)
		if err != nil || !policy.IsSoaking(st, holdsSlot, l.Now()) || l.Root.Exists(state.PausedPath) {
			l.Reporter.SetDoubt("")
			probed, resumed = time.Now(), false
			continue
		}
		l.Workloads.WhileIdle(ctx, func(ctx context.Context) {
			light := st.Soak.Inconclusive == "" && (!holdsSlot || time.Since(probed) < probeInterval)
			verdict, err := l.soakRound(ctx, st, workloads.After{Light: light, Resumed: resumed})
			if err != nil {
				return
			}
			resumed = false
			if !light && verdict.Status == workload.Passed {
				probed = time.Now()
			}
			if l.recordSoak(st, verdict) {
				stale()
			}
		})
	}
}

// soakRound checks once. While the node holds its slot, it reports any doubt, so that the rollout does not move on.
func (l *Loop) soakRound(ctx context.Context, st *state.State, after workloads.After) (workload.Verdict, error) {
	g, err := store.Generation(l.Root, st.Current)
	if err != nil || g.Plan == nil {
		return workload.Verdict{}, fmt.Errorf("generation %d has no plan that can be read: %w", st.Current, err)
	}
	doubt := func(r workload.Result) {
		if r.Status > workload.Inconclusive {
			r.Status = workload.Inconclusive
		}
		// A daemon that has just started learns of its slot during its first round.
		if l.Slots.Holds(st.Slot.Token) || st.Soak.Inconclusive != "" {
			l.Reporter.SetDoubt(r.String())
		}
	}
	after.Plan, after.Baseline, after.Doubt = g.Plan, st.Soak.Baseline, doubt
	verdict, err := l.Workloads.Verify(ctx, after)
	if err == nil {
		doubt(verdict.Result)
	}
	return verdict, err
}

// recordSoak stores what a verdict changes in the state, and reports whether that is anything. If another run has the
// lock, the next round finds the verdict again.
func (l *Loop) recordSoak(st *state.State, verdict workload.Verdict) bool {
	next, changed := policy.AfterSoakRound(st, verdict)
	if !changed {
		return false
	}
	lock, err := store.TryAcquire(l.Root)
	if err != nil {
		return false
	}
	defer lock.Release()
	if now, err := l.States.Peek(); err != nil || !reflect.DeepEqual(now, st) {
		return false
	}
	if v := next.Verification; v != nil {
		l.Log.Warn(fmt.Sprintf("generation %d failed during its soak, so generation %d comes back: %s",
			st.Current, v.Previous, v.Failed), zap.String("reason", v.Failed))
	} else {
		l.Log.Info("the workload checks have passed")
	}
	if err := store.Save(l.Root, &next); err != nil {
		l.Log.Warn("the result of the soak is not recorded", zap.Error(err))
		return false
	}
	l.Reporter.Refresh()
	return true
}

// Settled returns the number of the current generation if the host has been healthy on it, and otherwise 0.
func (l *Loop) Settled() int {
	st, err := l.States.Peek()
	if err != nil || !slices.Contains(st.Good, st.Current) {
		return 0
	}
	return st.Current
}

// SettledPlan returns the plan of that generation, or nil.
func (l *Loop) SettledPlan() *plan.Plan {
	number := l.Settled()
	if number == 0 {
		return nil
	}
	g, _ := store.Generation(l.Root, number) // An unreadable generation has no plan.
	return g.Plan
}
