// Package daemon is the loop around the agent: it follows metadata, repairs
// drift, and steps aside for a command that a person runs and for a pause.
package daemon

import (
	"context"
	"errors"
	"os"
	"time"

	"nodeagent/internal/agent"
	"nodeagent/internal/await"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/node/outcome"
	"nodeagent/internal/policy"
	"nodeagent/internal/source"
	"nodeagent/internal/state/store"
)

// input is what the follower read: a snapshot, and what is wrong with it.
type input struct {
	snap cloud.Input
	err  error
}

type daemon struct {
	*agent.Agent
	gatherer *source.Gatherer
	inputs   chan input
	nodeNews chan struct{}
	hangUp   <-chan os.Signal
	watchdog *watchdog

	latest input
	// change applies the latest input, refresh the stored input whose plan
	// has come to differ, and repair the stored plan. That is their order too.
	change, refresh, repair task
	// stored and drift are the state and the drift that the last job left.
	stored []byte
	drift  string

	told      string
	metricsAt time.Time
}

// Run keeps the node right until ctx ends. A value on hangUp makes it look again now.
func Run(ctx context.Context, a *agent.Agent, hangUp <-chan os.Signal) error {
	lock, err := store.BecomeDaemon(a.Root)
	if errors.Is(err, store.ErrLocked) {
		return errors.New("another nodeagent run is running")
	} else if err != nil {
		return err
	}
	defer lock.Release()
	a.Daemon = true
	d := &daemon{Agent: a, gatherer: a.Gatherer(), inputs: make(chan input), hangUp: hangUp}
	d.nodeNews = make(chan struct{}, 1)
	d.repairNow()
	d.watchdog = notifyReady(a.Status)
	defer d.watchdog.stop()
	a.Status.Mark("started")
	a.Status.Begin()
	ctx = await.Observe(ctx, a.Observe)
	d.stored = d.readState()
	go d.follow(ctx)
	go a.WatchAddons(ctx)
	go a.KeepTelling(ctx)
	var notices await.Background
	notices.Start(ctx, a.WatchInterruptions)
	defer notices.End()
	go a.WatchNode(ctx, d.nodeNews)
	for ctx.Err() == nil {
		d.work(ctx)
		d.rest(ctx)
	}
	a.Log.Info("stopping; the node runs on")
	a.Status.Await(await.Progress{})
	return nil
}

// follow sends the input each time that it changes.
func (d *daemon) follow(ctx context.Context) {
	d.gatherer.Blind = d.CannotRead
	ctx = await.Observe(ctx, func(p await.Progress) {
		d.Observe(p)
		if p.Reason != "" {
			d.CannotRead("waiting for " + p.What + ": " + p.Reason)
		}
	})
	for {
		snap, err := d.gatherer.Await(ctx)
		if ctx.Err() != nil {
			return
		}
		d.CannotRead("")
		select {
		case <-ctx.Done():
			return
		case d.inputs <- input{snap, err}:
		}
		if err == nil {
			d.gatherer.Previous = &snap
		}
		d.gatherer.AwaitChange(ctx, snap)
	}
}

// rest returns when there may be something to do.
func (d *daemon) rest(ctx context.Context) {
	select {
	case <-ctx.Done():
	case in := <-d.inputs:
		d.receive(ctx, in)
	case <-d.nodeNews:
	case <-d.hangUp:
		d.Log.Info("looking again now")
		d.repairNow()
		d.gatherer.Nudge()
	case <-d.watchdog.due:
		d.watchdog.pet()
	case <-time.After(min(await.NextBeat(), d.change.left(), d.refresh.left(), d.repair.left())):
	}
}

// receive checks new input at once, and sets the time to apply it.
func (d *daemon) receive(ctx context.Context, in input) {
	same := in.err == nil && in.snap.Fingerprint() == d.latest.snap.Fingerprint()
	if same && d.change.wanted && d.change.last.Err == nil && d.change.last.Result != outcome.Queued {
		return // it keeps its place in the spread
	}
	d.latest = in
	d.Want(in.snap)
	if in.err != nil {
		d.change = task{last: outcome.Of(in.err)}
		d.showDue()
		d.report(ctx, d.change.last)
		return
	}
	d.change = task{wanted: true, request: policy.Request{
		Intent: policy.Apply, Input: in.snap, Seen: d.Clock.Now(),
	}}
	if o := d.Assess(ctx, d.change.request); o.Result != outcome.Done {
		d.followUp(ctx, &d.change, o)
	}
	d.showDue()
}
