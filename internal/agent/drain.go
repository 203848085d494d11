package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"nodeagent/internal/await"
	"nodeagent/internal/node/outcome"
	"nodeagent/internal/policy"
	"nodeagent/internal/state/store"
)

// drain returns the action with which a host makes way for a new minor version.
func (j *job) drain() []action {
	if !j.decision.Drain {
		return nil
	}
	return []action{onHost(says("cordon the Node and evict its pods, and uncordon it afterwards"), j.drainForUpgrade)}
}

func (j *job) drainForUpgrade(ctx context.Context) error {
	j.teller.update(func() { j.teller.draining = true })
	j.RecordEvent(false, "Draining", "for Kubernetes "+j.target.Plan.Node.Version)
	cluster, limit := j.Cluster(j.state.Node), j.target.Plan.Node.Fleet.DrainTimeout
	defer cluster.Close()
	bounded, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	renewed := time.Now()
	err := j.evictAll(bounded, cluster, policy.ForUpgrade, time.Time{}, func(ctx context.Context) {
		if j.turn && time.Since(renewed) > time.Minute { // or the other masters would give it up
			renewed = time.Now()
			j.renewTurn(ctx, cluster)
		}
	})
	timeout, blocked := errors.AsType[*await.TimeoutError](err)
	if !blocked || ctx.Err() != nil {
		return err
	}
	reason := fmt.Sprintf("the host is not drained after DRAIN_TIMEOUT, %s, as %v", limit, timeout.Last)
	j.RecordEvent(true, "DrainBlocked", reason)
	if !j.Daemon {
		return errors.New(reason)
	}
	policy.Block(j.state, j.target, j.decision, reason+"; mend that, and run nodeagent fleet retry")
	held, _ := j.state.Held()
	return errors.Join(fmt.Errorf("%s; %w", held, outcome.ErrHeld), store.Save(j.Root, j.state))
}

// evictAll keeps the Node cordoned and evicts, until no pod is left. by is when the host ends, or zero.
func (a *Agent) evictAll(
	ctx context.Context, cluster Cluster, reason string, by time.Time, meanwhile func(context.Context),
) error {
	wait := await.Wait{Log: a.Log, What: "the pods to leave, for the " + reason, Pace: await.Every(time.Second)}
	return wait.Until(ctx, func(ctx context.Context) error {
		meanwhile(ctx)
		err := cluster.Mark(ctx, func(m policy.Marks) policy.Marks { return m.Holding(reason) })
		if err == nil {
			err = cluster.Evict(ctx, by)
		}
		if err != nil {
			return await.NotYet("%w", err)
		}
		return nil
	})
}

func uncordon(ctx context.Context, cluster Cluster, reason string) error {
	return cluster.Mark(ctx, func(m policy.Marks) policy.Marks { return m.Releasing(reason) })
}

// undrain lifts the cordon of a job that has drained the host and then changed nothing.
// If that fails, or the power does, the next run sees the cordon on the Node.
func (j *job) undrain(ctx context.Context) {
	var draining bool
	j.teller.locked(func() { draining = j.teller.draining })
	if !draining || j.written {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), permitTime)
	defer cancel()
	cluster := j.Cluster(j.state.Node)
	defer cluster.Close()
	if err := uncordon(ctx, cluster, policy.ForUpgrade); err != nil {
		j.Log.Warn("the Node is not uncordoned yet: " + err.Error())
	}
}

// isLeftCordoned reports whether the Node has the cordon of an upgrade that no job is at work on.
func (a *Agent) isLeftCordoned(own policy.Node) (left bool) {
	a.teller.locked(func() { left = !a.teller.draining && slices.Contains(own.Holds, policy.ForUpgrade) })
	return left
}
