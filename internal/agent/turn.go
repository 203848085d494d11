package agent

import (
	"context"
	"errors"
	"time"

	"nodeagent/internal/await"
	"nodeagent/internal/kube/cluster"
	"nodeagent/internal/node/status"
	"nodeagent/internal/plan"
	"nodeagent/internal/policy"
)

// apiPatience outlasts the elections that another master's restart causes.
const apiPatience = 30 * time.Second

var errServerStopped = errors.New("its API server is stopped")

func (j *job) queue() []action {
	if j.decision.Lock == policy.Needless {
		return nil
	}
	return []action{onHost(nil, j.takeTurn)}
}

func (j *job) readTurns(ctx context.Context) (at policy.LockAt) {
	at.Err = j.insist(ctx, "the API server, to say whose turn it is", func(ctx context.Context, api Cluster) error {
		return api.UpdateLock(ctx, func(now policy.LockAt) (policy.Lock, error) {
			at = now
			return now.Lock, nil
		})
	})
	return at
}

// takeTurn waits until no other master is restarting.
func (j *job) takeTurn(ctx context.Context) error {
	j.Status.Update(func(r *status.Record) { r.Change = policy.Queued })
	defer j.Status.Update(func(r *status.Record) { r.Change = "" })
	take := func(now policy.LockAt) (policy.Lock, error) {
		next, err := now.Take(j.state.Node.Name, j.decision.Rollout, now.Now)
		switch {
		case errors.Is(err, policy.ErrTaken):
			return next, await.NotYet("%w", err)
		case err != nil:
			return next, await.Stop(err)
		}
		return next, nil
	}
	pausable := j.Daemon && !j.turn && j.decision.Used.Change != ""
	err := j.insist(ctx, "this master's turn to restart", func(ctx context.Context, api Cluster) error {
		if pausable && j.askPermit(ctx, api).Paused {
			return await.Stop(policy.ErrQueued)
		}
		return api.UpdateLock(ctx, take)
	})
	switch {
	case errors.Is(err, policy.ErrQueued):
		j.teller.update(func() { j.teller.queued = j.decision.Used })
		return err
	case err == nil || ctx.Err() != nil || errors.Is(err, policy.ErrHalted):
		j.turn = j.turn || err == nil
		return err
	case j.decision.Lock == policy.Required:
		return policy.NoLock(err)
	}
	j.Log.Warn("going on without a turn, which a repair does not need: " + err.Error())
	return nil
}

// renewTurn keeps one that lasts from being taken for abandoned.
func (j *job) renewTurn(ctx context.Context, api Cluster) {
	err := api.UpdateLock(ctx, func(now policy.LockAt) (policy.Lock, error) {
		return now.Take(j.state.Node.Name, j.decision.Rollout, now.Now)
	})
	if err != nil {
		j.Log.Warn("this master's turn is not renewed: " + err.Error())
	}
}

// endTurn also ends one that an interrupted run took.
func (j *job) endTurn(ctx context.Context, failure error) {
	st, err := j.peek()
	// A trial that was interrupted, or is not rolled back yet, keeps the turn and goes on at the next run.
	if err != nil || !st.Node.Shared || st.Verification != nil || (failure != nil && !j.turn) {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), apiPatience)
	defer cancel()
	_, failed := st.Held()
	err = j.insist(ctx, "the API server, to end this master's turn", func(ctx context.Context, api Cluster) error {
		return api.UpdateLock(ctx, func(now policy.LockAt) (policy.Lock, error) {
			return now.End(st.Node.Name, failed && !st.Retries()), nil
		})
	})
	if err != nil {
		j.Log.Warn("this master's turn is not ended yet: " + err.Error())
	}
}

// insist repeats a request to this master's API server, and gives up once that is plainly down.
func (j *job) insist(ctx context.Context, what string, request func(context.Context, Cluster) error) error {
	api := j.Cluster(j.state.Node)
	defer api.Close()
	answered := time.Now()
	wait := await.Wait{Log: j.Log, What: what, Pace: await.Every(time.Second)}
	return wait.Until(ctx, func(ctx context.Context) error {
		if server, err := j.unit(ctx, plan.APIServer); err == nil && server.Stopped() {
			return await.Stop(errServerStopped)
		}
		switch err := request(ctx, api); {
		case err == nil || await.IsVerdict(err):
			answered = time.Now()
			return err
		case errors.Is(err, cluster.ErrNoLogin), time.Since(answered) > apiPatience:
			return await.Stop(err)
		default:
			return err
		}
	})
}
