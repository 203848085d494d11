package agent

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"nodeagent/internal/await"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/metadata/service"
	"nodeagent/internal/node/status"
	"nodeagent/internal/policy"
	"nodeagent/internal/source/fetch"
	"nodeagent/internal/state"
)

// stopTime is what is left of a notice's time for the runtime to end the pods in.
const stopTime = 5 * time.Second

// noticeWatch follows the cloud's notices. It takes no lock, so no change and no pause holds it up.
type noticeWatch struct {
	*Agent
	// watching follows the source, and leaving drains for the notice that is due.
	watching, leaving await.Background
	due               cloud.Interruption
	shown             status.Interruption

	mu sync.Mutex
	// standing is what the source has last said, and heard that it has said anything.
	standing []cloud.Interruption
	heard    bool
	faults   map[string]bool
}

// WatchInterruptions drains the host while its cloud is about to take it, and brings it back if that passes, until ctx ends.
func (a *Agent) WatchInterruptions(ctx context.Context) {
	w := &noticeWatch{Agent: a, shown: status.ReadInterruption(a.Root), faults: map[string]bool{}}
	ctx = await.Observe(ctx, func(await.Progress) {}) // the status's wait is a job's
	defer w.show(status.Interruption{})
	defer w.leaving.End()
	defer w.watching.End()
	for ctx.Err() == nil {
		var again <-chan time.Time
		if w.look(ctx) {
			again = time.After(await.NextBeat())
		}
		select {
		case <-ctx.Done():
		case <-a.noticeNews:
		case <-again:
		}
	}
}

// look acts on what stands. It reports whether that may call for more as time passes.
func (w *noticeWatch) look(ctx context.Context) bool {
	self := w.self()
	if !self.Fleet.DrainOnInterruption {
		w.watching.End()
		w.hear(nil, self.Name != "")
	} else if !w.watching.Running() {
		w.hear(nil, false)
		w.watching.Start(ctx, func(ctx context.Context) {
			w.Interruptions(w.Source).WatchInterruptions(ctx, func(notices []cloud.Interruption) {
				w.hear(notices, true)
				signal(w.noticeNews)
			}, w.warnOf)
		})
	}
	w.mu.Lock()
	standing, heard := w.standing, w.heard
	w.mu.Unlock()
	var (
		due   cloud.Interruption
		texts []string
	)
	for _, n := range slices.Backward(standing) { // the most pressing kinds come first
		if texts = slices.Insert(texts, 0, n.String()); n.Due(w.Clock.Now(), self.Fleet.DrainTimeout) {
			due = n
		}
	}
	if due != w.due {
		w.leaving.End()
	}
	if w.due = due; due.Ends && w.Live && !w.leaving.Running() {
		w.leaving.Start(ctx, func(ctx context.Context) { w.leave(ctx, self, due) })
	}
	if heard {
		w.show(status.Interruption{Text: strings.Join(texts, "; "), Draining: due.Ends, Returns: due.Returns})
	}
	return (heard && !due.Ends && !w.comeBack(ctx, self)) || len(standing) > 0
}

func (w *noticeWatch) hear(notices []cloud.Interruption, heard bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.standing, w.heard = notices, heard
}

// warnOf logs each malformed notice once, and one outage in a row.
func (w *noticeWatch) warnOf(err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	key := "an outage"
	if errors.Is(err, service.ErrMalformed) {
		key = err.Error()
	}
	if len(w.faults) > mostEvents {
		clear(w.faults)
	}
	if !w.faults[key] {
		w.faults[key] = true
		w.Log.Warn("watching for notices: " + err.Error())
	}
}

func (w *noticeWatch) show(n status.Interruption) {
	if n == w.shown {
		return
	}
	w.shown = n
	if err := n.Write(w.Root); err != nil {
		w.Log.Warn("the status lacks the notice: " + err.Error())
	}
	if n.Text != "" {
		w.Log.Warn("the cloud announces: " + n.String())
		w.RecordEvent(n.Draining, "Notice", n.String())
		w.Host.Console("nodeagent: the cloud announces: " + n.String())
	}
	w.teller.update(func() {})
}

// leave drains the host, and lets it go if the cloud waits for that. No budget is overruled.
func (w *noticeWatch) leave(ctx context.Context, self state.Node, n cloud.Interruption) {
	cluster := w.Cluster(self)
	defer cluster.Close()
	var by time.Time
	if !n.At.IsZero() && !n.Planned {
		by = n.At.Add(-stopTime)
	}
	bounded, cancel := ctx, func() {}
	if n.Awaited {
		bounded, cancel = context.WithTimeout(ctx, self.Fleet.DrainTimeout)
	}
	defer cancel()
	switch err := w.evictAll(bounded, cluster, policy.ForInterruption, by, func(context.Context) {}); {
	case ctx.Err() != nil:
		return
	case err != nil:
		w.RecordEvent(true, "DrainBlocked", err.Error())
	default:
		w.Log.Info("the host is drained")
	}
	if g := w.Current(); n.Awaited && g != nil {
		web := fetch.New(w.Source, w.resolved(g.Input).Proxy)
		defer web.Close()
		wait := await.Wait{Log: w.Log, What: "the group to take the end of the hook " + self.Fleet.Hook}
		_ = wait.Until(ctx, func(ctx context.Context) error { // it ends only with the notice
			if err := w.Interruptions(w.Source).CompleteLifecycleAction(ctx, web.AsInstance(), self.Fleet.Hook); err != nil {
				return await.RetryAfter(err, time.Minute)
			}
			return nil
		})
	}
}

// comeBack undoes a drain for a notice that has passed, and reports whether none is left.
func (w *noticeWatch) comeBack(ctx context.Context, self state.Node) bool {
	var held bool
	w.teller.locked(func() { held = w.teller.node != nil && slices.Contains(w.teller.node.Holds, policy.ForInterruption) })
	if !held {
		return true
	}
	cluster := w.Cluster(self)
	defer cluster.Close()
	ctx, cancel := context.WithTimeout(ctx, time.Second) // the next notice must not wait for this
	defer cancel()
	w.Log.Info("no notice stands, so the Node serves again")
	return uncordon(ctx, cluster, policy.ForInterruption) == nil
}
