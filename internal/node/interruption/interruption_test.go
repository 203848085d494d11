package interruption_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"

	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/node/interruption"
	"nodeagent/internal/node/status"
	"nodeagent/internal/policy"
	"nodeagent/internal/state"
)

// host records what is done to it. Its drains never finish.
type host struct {
	root     rootfs.FS
	announce chan []cloud.Interruption
	handler  *interruption.Handler

	mu   sync.Mutex
	done []string
}

func (h *host) note(what string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.done = append(h.done, what)
}

func (h *host) Drain(ctx context.Context, _ state.Node, _ string, _ time.Time) error {
	h.note("drain")
	h.handler.SeeNode(&policy.Node{Holds: []string{policy.ForInterruption}})
	<-ctx.Done()
	return ctx.Err()
}

func (h *host) Uncordon(context.Context, state.Node, string) error {
	h.note("uncordon")
	h.handler.SeeNode(&policy.Node{})
	return nil
}

func (*host) RecordEvent(bool, string, string) {}
func (*host) Refresh()                         {}

func (h *host) expect(t *testing.T, after time.Duration, want ...string) {
	t.Helper()
	time.Sleep(after)
	synctest.Wait()
	h.mu.Lock()
	defer h.mu.Unlock()
	if !slices.Equal(h.done, want) {
		t.Fatalf("did %v, want %v", h.done, want)
	}
}

func start(t *testing.T) *host {
	h := &host{root: rootfs.FS(t.TempDir()), announce: make(chan []cloud.Interruption)}
	self := state.Node{Name: "n", Fleet: state.Fleet{DrainOnInterruption: true, DrainTimeout: 3 * time.Minute,
		Hook: "bye"}}
	h.handler = interruption.New(interruption.Config{
		Log: zap.NewNop(), Root: h.root, Live: true, Now: time.Now, Self: func() state.Node { return self },
		Drainer: h, Reporter: h, Console: func(string) {},
		Watch: func(ctx context.Context, see func([]cloud.Interruption), _ func(error)) {
			for ctx.Err() == nil {
				select {
				case announced := <-h.announce:
					see(announced)
				case <-ctx.Done():
				}
			}
		},
		Complete: func(_ context.Context, hook string) error {
			h.note("complete " + hook)
			return nil
		},
	})
	var running sync.WaitGroup
	running.Go(func() { h.handler.Run(t.Context()) })
	t.Cleanup(running.Wait)
	return h
}

func TestALifecycleHookIsCompletedWhenTheDrainRunsOutOfTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := start(t)
		h.announce <- []cloud.Interruption{{Ends: true, Awaited: true}}
		h.expect(t, 179*time.Second, "drain")
		h.expect(t, 2*time.Second, "drain", "complete bye")
	})
}

func TestTheNodeComesBackWhenAnInterruptionIsWithdrawn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := start(t)
		h.announce <- []cloud.Interruption{{Ends: true}}
		h.expect(t, time.Second, "drain")
		if !status.ReadInterruption(h.root).Draining {
			t.Error("the status does not show the drain")
		}
		h.announce <- nil
		h.expect(t, time.Minute, "drain", "uncordon")
	})
}
