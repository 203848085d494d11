package fakehost

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	"nodeagent/internal/await"
	"nodeagent/internal/metadata/cloud"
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

func (n interruptions) CompleteLifecycleAction(ctx context.Context, _ *http.Client, hook string) error {
	defer n.lock()()
	n.note("complete the hook %s", hook)
	return n.ended(ctx)
}
