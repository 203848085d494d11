package fakehost

import (
	"context"
	"slices"
	"strings"
	"time"

	"nodeagent/internal/await"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/source/fetch"
)

// Announce replaces the interruptions that the cloud announces.
func (h *Host) Announce(notices ...cloud.Interruption) {
	defer h.lock()()
	h.notices = notices
}

type interruptions struct{ process }

func (n interruptions) standing() []cloud.Interruption {
	defer n.lock()()
	return n.notices
}

func (n interruptions) WatchInterruptions(ctx context.Context, see func([]cloud.Interruption), _ func(error)) {
	told := n.standing()
	for see(told); await.Sleep(ctx, time.Second); {
		if now := n.standing(); !slices.Equal(now, told) {
			told = now
			see(now)
		}
	}
}

func (n interruptions) Warm(context.Context) (bool, error) {
	isWarm := func(i cloud.Interruption) bool { return strings.Contains(i.Text, "warm") }
	return slices.ContainsFunc(n.standing(), isWarm), nil
}

// remote is the real client, except that the host records a completed lifecycle action.
type remote struct {
	*fetch.Client
	host process
}

func (r remote) CompleteLifecycleAction(ctx context.Context, hook string) error {
	defer r.host.lock()()
	r.host.note("complete the hook %s", hook)
	return r.host.ended(ctx)
}
