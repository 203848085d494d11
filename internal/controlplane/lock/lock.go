// Package lock is the masters' lock, which lets one master at a time restart its control plane. It touches one
// ConfigMap, through this master's own API server, and asks systemd whether that server runs.
package lock

import (
	"context"
	"errors"
	"time"

	"go.uber.org/zap"

	"nodeagent/internal/await"
	"nodeagent/internal/host/systemd"
	"nodeagent/internal/kube/cluster"
	"nodeagent/internal/node/status"
	"nodeagent/internal/plan"
	"nodeagent/internal/policy"
	"nodeagent/internal/state"
)

// apiPatience outlasts the elections that another master's restart causes.
const apiPatience = 30 * time.Second

var errServerStopped = errors.New("its API server is stopped")

// Cluster is a connection to the API server.
type Cluster interface {
	UpdateLock(ctx context.Context, change func(policy.LockAt) (policy.Lock, error)) error
	Close()
}

// Lock takes and releases the lock for one master.
type Lock struct {
	log     *zap.Logger
	status  *status.Recorder
	unit    func(ctx context.Context, name string) (systemd.State, error)
	connect func(state.Node) Cluster
}

// New returns the lock. unit returns what systemd says of a unit.
func New(
	log *zap.Logger, recorder *status.Recorder,
	unit func(context.Context, string) (systemd.State, error), connect func(state.Node) Cluster,
) *Lock {
	return &Lock{log: log, status: recorder, unit: unit, connect: connect}
}

// Read returns the lock as it stands.
func (l *Lock) Read(ctx context.Context, self state.Node) (at policy.LockAt) {
	at.Err = l.update(ctx, self, "the API server, to read the masters' lock",
		func(now policy.LockAt) (policy.Lock, error) {
			at = now
			return now.Lock, nil
		}, nil)
	return at
}

// Claim asks for the lock.
type Claim struct {
	// Change names the change, as policy.Decision.Rollout does.
	Change string
	// Need says whether the master may go on without the lock if its API server is down.
	Need policy.Need
	// Paused, if it is not nil, is asked during the wait. If it returns true, Acquire returns policy.ErrQueued.
	Paused func(context.Context) bool
}

// Acquire waits until no other master holds the lock, and reports whether this one now does.
func (l *Lock) Acquire(ctx context.Context, self state.Node, c Claim) (held bool, err error) {
	l.status.Update(func(r *status.Record) { r.Change = policy.Queued })
	defer l.status.Update(func(r *status.Record) { r.Change = "" })
	err = l.update(ctx, self, "the masters' lock", func(now policy.LockAt) (policy.Lock, error) {
		next, err := now.Take(self.Name, c.Change, now.Now)
		switch {
		case errors.Is(err, policy.ErrTaken):
			return next, await.NotYet("%w", err)
		case err != nil:
			return next, await.Stop(err)
		}
		return next, nil
	}, c.Paused)
	switch {
	case err == nil, ctx.Err() != nil, errors.Is(err, policy.ErrQueued), errors.Is(err, policy.ErrHalted):
		return err == nil, err
	case c.Need == policy.Required:
		return false, policy.NoLock(err)
	}
	l.log.Warn("going on without the masters' lock, which a repair does not need", zap.Error(err))
	return false, nil
}

// Renew keeps the other masters from taking a long-held lock for abandoned.
func (l *Lock) Renew(ctx context.Context, self state.Node, change string) {
	server := l.connect(self)
	defer server.Close()
	err := server.UpdateLock(ctx, func(now policy.LockAt) (policy.Lock, error) {
		return now.Take(self.Name, change, now.Now)
	})
	if err != nil {
		l.log.Warn("the masters' lock is not renewed", zap.Error(err))
	}
}

// Release gives the lock up if this master holds it, and records whether its change has failed.
// A master keeps the lock while a change is unverified or not yet rolled back, and its next run releases it.
func (l *Lock) Release(ctx context.Context, st *state.State) {
	if !st.Node.Shared || st.Verification != nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), apiPatience)
	defer cancel()
	_, failed := st.Held()
	err := l.update(ctx, st.Node, "the API server, to release the masters' lock",
		func(now policy.LockAt) (policy.Lock, error) {
			return now.End(st.Node.Name, failed && !st.Retries()), nil
		}, nil)
	if err != nil {
		l.log.Warn("the masters' lock is not released yet", zap.Error(err))
	}
}

// update repeats a change of the lock until it succeeds, and gives up once the API server is clearly down.
func (l *Lock) update(
	ctx context.Context, self state.Node, what string,
	change func(policy.LockAt) (policy.Lock, error), paused func(context.Context) bool,
) error {
	server := l.connect(self)
	defer server.Close()
	answered := time.Now()
	wait := await.Wait{Log: l.log, What: what, Pace: await.Every(time.Second)}
	return wait.Until(ctx, func(ctx context.Context) error {
		if unit, err := l.unit(ctx, plan.APIServer); err == nil && unit.Stopped() {
			return await.Stop(errServerStopped)
		}
		if paused != nil && paused(ctx) {
			return await.Stop(policy.ErrQueued)
		}
		switch err := server.UpdateLock(ctx, change); {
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
