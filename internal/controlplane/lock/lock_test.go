package lock_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"

	"nodeagent/internal/controlplane/lock"
	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/host/systemd"
	"nodeagent/internal/node/status"
	"nodeagent/internal/policy"
	"nodeagent/internal/state"
)

type server struct {
	lock policy.Lock
	err  error
}

func (*server) Close() {}

func (s *server) UpdateLock(_ context.Context, change func(policy.LockAt) (policy.Lock, error)) error {
	if s.err != nil {
		return s.err
	}
	next, err := change(policy.LockAt{Lock: s.lock, Now: time.Now()})
	if err == nil {
		s.lock = next
	}
	return err
}

var self = state.Node{Name: "m1", Shared: true}

func newLock(t *testing.T, s *server) *lock.Lock {
	running := func(context.Context, string) (systemd.State, error) { return systemd.State{Active: "active"}, nil }
	return lock.New(zap.NewNop(), status.NewRecorder(rootfs.FS(t.TempDir())), running,
		func(state.Node) lock.Cluster { return s })
}

func TestAcquire(t *testing.T) {
	down, paused := errors.New("no quorum"), func(context.Context) bool { return true }
	for name, c := range map[string]struct {
		server server
		claim  lock.Claim
		held   bool
		err    error
	}{
		"free": {server{}, lock.Claim{Need: policy.Required}, true, nil},
		"held by another": {server{lock: policy.Lock{Holder: "m2"}}, lock.Claim{}, false,
			context.DeadlineExceeded},
		"failed on another": {server{lock: policy.Lock{Failed: "A", FailedOn: "m2"}}, lock.Claim{Change: "A"},
			false, policy.ErrHalted},
		"paused":                 {server{}, lock.Claim{Paused: paused}, false, policy.ErrQueued},
		"a change, in an outage": {server{err: down}, lock.Claim{Need: policy.Required}, false, policy.ErrNoLock},
		"a repair, in an outage": {server{err: down}, lock.Claim{Need: policy.IfAble}, false, nil},
	} {
		synctest.Test(t, func(t *testing.T) {
			c.server.lock.Since = time.Now()
			ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
			defer cancel()
			held, err := newLock(t, &c.server).Acquire(ctx, self, c.claim)
			if ctx.Err() != nil && err != nil {
				err = ctx.Err()
			}
			if held != c.held || !errors.Is(err, c.err) || (c.server.lock.Holder == "m1") != c.held {
				t.Errorf("%s: got %t, %v, and left %+v", name, held, err, c.server.lock)
			}
		})
	}
}

func TestRelease(t *testing.T) {
	held := policy.Lock{Holder: "m1", Change: "A"}
	for name, c := range map[string]struct {
		state state.State
		want  policy.Lock
	}{
		"after success": {state.State{}, policy.Lock{}},
		"after a rollback": {state.State{Rejected: &state.Rejection{Reason: "crash"}},
			policy.Lock{Failed: "A", FailedOn: "m1"}},
		"while it is unverified": {state.State{Verification: &state.Verification{}}, held},
	} {
		s := &server{lock: held}
		c.state.Node = self
		if newLock(t, s).Release(t.Context(), &c.state); s.lock != c.want {
			t.Errorf("%s: left %+v", name, s.lock)
		}
	}
}
