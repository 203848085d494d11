package agent

import (
	"context"
	"errors"
	"time"

	"nodeagent/internal/api"
	"nodeagent/internal/policy"
	"nodeagent/internal/state"
	"nodeagent/internal/state/store"
)

// permitTime is short, as a master whose API server is dead goes on without.
const permitTime = 3 * time.Second

// askPermit gives none if the cluster does not answer.
func (j *job) askPermit(ctx context.Context, cluster Cluster) *policy.SlotGrant {
	if j.permit != nil {
		return j.permit
	}
	ctx, cancel := context.WithTimeout(ctx, permitTime)
	defer cancel()
	if !j.state.Node.Master {
		own, _ := cluster.OwnNode(ctx)
		return &policy.SlotGrant{Token: own.Slot}
	}
	controls, err := cluster.Controls(ctx)
	if err != nil {
		return &policy.SlotGrant{Token: j.state.Slot.Token}
	}
	return &policy.SlotGrant{Token: controls.Retried(api.MastersPool), Paused: controls.Paused(api.MastersPool)}
}

// awaitTurn ends a job that has no turn, which so holds no lock while it waits, and begins one that it has.
func (j *job) awaitTurn() []action {
	used := j.decision.Used
	if !j.decision.Queued && (used.Limit == "" || j.permit != nil) {
		return nil
	}
	return []action{onHost(nil, func(ctx context.Context) error {
		t := &j.teller
		if !j.decision.Queued {
			// The masters may be taking the turn back. Either this sees that, or they see that it has begun.
			t.update(func() { t.begun, t.queued = used, state.Slot{} })
			cluster := j.Cluster(j.state.Node)
			defer cluster.Close()
			if j.sendReport(ctx, cluster) == nil && j.askPermit(ctx, cluster).Token == used.Token {
				j.permit = j.asked.SlotGrant
				j.Log.Info("it is this node's turn")
				return nil
			}
		}
		t.update(func() { t.begun, t.queued = state.Slot{}, used })
		return policy.ErrQueued
	})}
}

// queuePause is how soon a job that is queued is run again unasked. A node sees its turn come.
func (j *job) queuePause() time.Duration {
	if j.state.Node.Master {
		return slowInterval
	}
	return time.Minute
}

// leaveTurn ends what awaitTurn has noted, unless the job is still queued.
func (j *job) leaveTurn(err error) {
	t := &j.teller
	t.update(func() {
		t.begun, t.draining = state.Slot{}, false
		changes := j.request.Intent != policy.Repair && !errors.Is(err, context.Canceled)
		if changes && !errors.Is(err, policy.ErrQueued) {
			t.queued = state.Slot{}
		}
	})
}

// Released reports, once for each token, that the host has been given a turn, and whether that is to try
// again what has failed here.
func (a *Agent) Released() (turn, again bool) {
	t := &a.teller
	var token string
	t.locked(func() {
		if token = t.retried; t.node != nil && t.node.Slot != "" {
			token = t.node.Slot
		}
		turn, t.heeded = token != "" && token != t.heeded, token
	})
	if !turn {
		return false, false
	}
	st, err := a.peek()
	return true, err == nil && policy.MayRetry(st, token)
}

// changedFleet is a master's look at what its pools and its people ask of it. It is called with the watcher's lock.
func (a *Agent) changedFleet(ctx context.Context) string {
	w := &a.watcher
	if !w.known().Master || !a.Live || (w.givesTurns && !w.held) {
		return ""
	}
	cluster := a.Cluster(w.known())
	defer cluster.Close()
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if w.held {
		if controls, err := cluster.Controls(ctx); err == nil {
			a.teller.locked(func() { a.teller.retried = controls.Retried(api.MastersPool) })
		}
	}
	if w.givesTurns {
		return ""
	}
	if staged, _ := cluster.AnyStaged(ctx); staged { // an outage is no drift
		return "a node takes turns, which this master is to give"
	}
	return ""
}

// followPools has a master's controller give turns once any node takes them. It reports whether that is news.
func (s *starter) followPools(ctx context.Context) (bool, error) {
	if s.state.GivesTurns || s.plan.Node.Fleet.GivesTurns {
		return false, nil
	}
	staged, _ := s.cluster.AnyStaged(ctx) // the daemon asks again
	if s.state.GivesTurns = staged; !staged {
		return false, nil
	}
	s.watcher.update(func() { s.watcher.givesTurns = true })
	return true, store.Save(s.Root, s.state)
}
