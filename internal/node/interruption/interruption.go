// Package interruption drains the host when its cloud is about to take the VM away, and brings the host back if that
// does not happen. It takes no lock, so neither a change nor a pause can hold it up. It touches instance metadata,
// the cloud's group API and the record that `status` shows.
package interruption

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"

	"nodeagent/internal/await"
	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/metadata/service"
	"nodeagent/internal/node/status"
	"nodeagent/internal/policy"
	"nodeagent/internal/state"
)

const (
	// stopTime is the part of the cloud's warning that is left for the runtime to stop the pods.
	stopTime = 5 * time.Second
	// maxFaults bounds how many different errors are remembered as already logged.
	maxFaults = 16
)

// Drainer cordons and drains the host.
type Drainer interface {
	Drain(ctx context.Context, self state.Node, reason string, by time.Time) error
	Uncordon(ctx context.Context, self state.Node, reason string) error
}

// Reporter is the status reporter.
type Reporter interface {
	RecordEvent(warning bool, reason, message string)
	Refresh()
}

// Config is what a Handler needs.
type Config struct {
	Log  *zap.Logger
	Root rootfs.FS
	// Live is false under --root, where interruptions are only shown.
	Live     bool
	Now      func() time.Time
	Self     func() state.Node
	Drainer  Drainer
	Reporter Reporter
	Console  func(line string)
	// Watch follows the cloud's announcements until ctx ends. It calls see with all that currently stand.
	Watch func(ctx context.Context, see func([]cloud.Interruption), fault func(error))
	// Complete tells the VM's group that a lifecycle hook need not wait any longer.
	Complete func(ctx context.Context, hook string) error
}

// Handler handles one host's interruptions.
type Handler struct {
	config Config
	wake   chan struct{}

	// Only Run uses these. watching follows the cloud, and leaving drains for the interruption that is due.
	watching, leaving await.Background
	due               cloud.Interruption
	shown             status.Interruption

	mu sync.Mutex
	// announced is what the cloud last said. known is false until it has said anything.
	announced []cloud.Interruption
	known     bool
	// cordoned is true if the Node has the cordon of an interruption.
	cordoned bool
	faults   map[string]bool
}

// New returns a handler.
func New(config Config) *Handler {
	return &Handler{config: config, wake: make(chan struct{}, 1), faults: map[string]bool{}}
}

// Wake has the handler look at the host's settings again.
func (h *Handler) Wake() { await.Wake(h.wake) }

// SeeNode takes the Node from a watch, or nil if the watch has failed.
func (h *Handler) SeeNode(node *policy.Node) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.cordoned = node != nil && slices.Contains(node.Holds, policy.ForInterruption); node != nil {
		h.Wake()
	}
}

// Run handles interruptions until ctx ends.
func (h *Handler) Run(ctx context.Context) {
	h.shown = status.ReadInterruption(h.config.Root)
	ctx = await.Observe(ctx, func(await.Progress) {}) // The status shows only the converge loop's waits.
	defer h.show(status.Interruption{})
	defer h.leaving.End()
	defer h.watching.End()
	for ctx.Err() == nil {
		var again <-chan time.Time
		if h.handle(ctx) {
			again = time.After(await.NextBeat())
		}
		select {
		case <-ctx.Done():
		case <-h.wake:
		case <-again:
		}
	}
}

// handle acts on what the cloud has announced, and reports whether to look again as time passes.
func (h *Handler) handle(ctx context.Context) bool {
	self := h.config.Self()
	if !self.Fleet.DrainOnInterruption {
		h.watching.End()
		h.hear(nil, self.Name != "")
	} else if !h.watching.Running() {
		h.hear(nil, false)
		h.watching.Start(ctx, func(ctx context.Context) {
			h.config.Watch(ctx, func(announced []cloud.Interruption) {
				h.hear(announced, true)
				h.Wake()
			}, h.warn)
		})
	}
	h.mu.Lock()
	announced, known, cordoned := h.announced, h.known, h.cordoned
	h.mu.Unlock()
	var (
		due   cloud.Interruption
		texts []string
	)
	for _, n := range slices.Backward(announced) { // The most urgent comes first in the list, and so wins.
		if texts = slices.Insert(texts, 0, n.String()); n.Due(h.config.Now(), self.Fleet.DrainTimeout) {
			due = n
		}
	}
	if due != h.due {
		h.leaving.End()
	}
	if h.due = due; due.Ends && h.config.Live && !h.leaving.Running() {
		h.leaving.Start(ctx, func(ctx context.Context) { h.leave(ctx, self, due) })
	}
	if known {
		h.show(status.Interruption{Text: strings.Join(texts, "; "), Draining: due.Ends, Returns: due.Returns})
	}
	return (known && !due.Ends && cordoned && !h.comeBack(ctx, self)) || len(announced) > 0
}

func (h *Handler) hear(announced []cloud.Interruption, known bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.announced, h.known = announced, known
}

// warn logs each malformed announcement once, and an outage once.
func (h *Handler) warn(err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	key := "an outage"
	if errors.Is(err, service.ErrMalformed) {
		key = err.Error()
	}
	if len(h.faults) > maxFaults {
		clear(h.faults)
	}
	if !h.faults[key] {
		h.faults[key] = true
		h.config.Log.Warn("watching for interruptions", zap.Error(err))
	}
}

func (h *Handler) show(n status.Interruption) {
	if n == h.shown {
		return
	}
	h.shown = n
	c := h.config
	if err := n.Write(c.Root); err != nil {
		c.Log.Warn("the status does not show the interruption", zap.Error(err))
	}
	if n.Text != "" {
		c.Log.Warn("the cloud announces: "+n.String(), zap.String("interruption", n.Text))
		c.Reporter.RecordEvent(n.Draining, "Notice", n.String())
		c.Console("nodeagent: the cloud announces: " + n.String())
	}
	c.Reporter.Refresh()
}

// leave drains the host, and completes the lifecycle action if the cloud waits for that. It never overrides
// a disruption budget.
func (h *Handler) leave(ctx context.Context, self state.Node, n cloud.Interruption) {
	c := h.config
	var by time.Time
	if !n.At.IsZero() && !n.Planned {
		by = n.At.Add(-stopTime)
	}
	bounded, cancel := ctx, func() {}
	if n.Awaited {
		bounded, cancel = context.WithTimeout(ctx, self.Fleet.DrainTimeout)
	}
	defer cancel()
	switch err := c.Drainer.Drain(bounded, self, policy.ForInterruption, by); {
	case ctx.Err() != nil:
		return
	case err != nil:
		c.Reporter.RecordEvent(true, "DrainBlocked", err.Error())
	default:
		c.Log.Info("the host is drained")
	}
	if !n.Awaited {
		return
	}
	// The wait fails only when ctx ends, which means that the interruption is over.
	_ = await.Retry(ctx, c.Log, "the group to complete the hook "+self.Fleet.Hook, func(ctx context.Context) error {
		if err := c.Complete(ctx, self.Fleet.Hook); err != nil {
			return await.RetryAfter(err, time.Minute)
		}
		return nil
	})
}

// comeBack lifts the cordon of an interruption that has passed, and reports whether that has worked.
func (h *Handler) comeBack(ctx context.Context, self state.Node) bool {
	ctx, cancel := context.WithTimeout(ctx, time.Second) // The next interruption must not wait for this.
	defer cancel()
	h.config.Log.Info("the interruption is over, so the Node is uncordoned")
	return h.config.Drainer.Uncordon(ctx, self, policy.ForInterruption) == nil
}
