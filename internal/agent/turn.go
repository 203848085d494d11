package agent

import (
	"context"
	"errors"
	"time"

	"nodeagent/internal/apply/cluster"
	"nodeagent/internal/plan"
	"nodeagent/internal/reconcile"
	"nodeagent/internal/sys/await"
	"nodeagent/internal/verify/status"
)

// apiPatience outlasts the elections that another master's restart causes.
const apiPatience = 30 * time.Second

func (j *job) queue() []action {
	if !j.decision.Turn {
		return nil
	}
	return []action{onHost(nil, j.takeTurn)}
}

// takeTurn waits until no other master is restarting. One whose own API server
// is down has nothing to lose, and the change may be what mends it.
func (j *job) takeTurn(ctx context.Context) error {
	j.Status.Update(func(r *status.Record) { r.Change = reconcile.Queued })
	defer j.Status.Update(func(r *status.Record) { r.Change = "" })
	take := func(now reconcile.TurnsAt) (reconcile.Turns, error) {
		next, err := now.Take(j.state.Node.Name, j.decision.Rollout, now.Now)
		switch {
		case errors.Is(err, reconcile.ErrTaken):
			return next, await.NotYet("%w", err)
		case err != nil:
			return next, await.Stop(err)
		}
		return next, nil
	}
	answered := time.Now()
	err := j.withTurns(ctx, "this master's turn to restart", func(ctx context.Context, api Cluster) error {
		if server, err := j.unit(ctx, plan.APIServer); err != nil || server.Stopped() {
			return err
		}
		err := api.UpdateTurns(ctx, take)
		if await.IsVerdict(err) {
			answered = time.Now()
		} else if err != nil && time.Since(answered) > apiPatience {
			j.Log.Warn("going on without a turn, since this master's API server is down: " + err.Error())
			return nil
		}
		return err
	})
	j.turn = j.turn || err == nil
	return err
}

// endTurn also ends one that an interrupted run took.
func (j *job) endTurn(ctx context.Context, failure error) {
	st, err := j.peek()
	// A trial that was interrupted, or is not rolled back yet, keeps the turn and goes on at the next run.
	if err != nil || !st.Node.Shared || st.Trial != nil || (failure != nil && !j.turn) {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), apiPatience)
	defer cancel()
	_, failed := st.Held()
	end := func(now reconcile.TurnsAt) (reconcile.Turns, error) { return now.End(st.Node.Name, failed), nil }
	err = j.withTurns(ctx, "the API server, to end this master's turn", func(ctx context.Context, api Cluster) error {
		return api.UpdateTurns(ctx, end)
	})
	if err != nil {
		j.Log.Warn(err.Error())
	}
}

// withTurns retries something on a master's own API server.
func (j *job) withTurns(ctx context.Context, what string, do func(context.Context, Cluster) error) error {
	api := j.Cluster(j.state.Node)
	defer api.Close()
	wait := await.Wait{Log: j.Log, What: what, Pace: await.Every(time.Second)}
	return wait.Until(ctx, func(ctx context.Context) error {
		err := do(ctx, api)
		if errors.Is(err, cluster.ErrNoLogin) { // it has drifted, and waiting would keep it from being repaired
			j.warn("not waiting for " + what + ": " + err.Error())
			return nil
		}
		return err
	})
}
