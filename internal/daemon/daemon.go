// Package daemon is the loop around the agent: it follows metadata, repairs
// drift, and steps aside for typed commands and for a pause.
package daemon

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"math"
	"os"
	"slices"
	"time"

	"go.uber.org/zap"

	"nodeagent/internal/agent"
	"nodeagent/internal/gather"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/plan/step"
	"nodeagent/internal/state"
	"nodeagent/internal/sys/await"
	"nodeagent/internal/text/problem"
	"nodeagent/internal/verify/status"
)

const metricsInterval = time.Minute

// input is what the follower read: a snapshot, and what is wrong with it.
type input struct {
	snap cloud.Snapshot
	err  error
}

type daemon struct {
	*agent.Agent
	gatherer *gather.Gatherer
	inputs   chan input
	hangUp   <-chan os.Signal
	watchdog *watchdog

	// latest is the newest input, and refusal says why it is not in use.
	latest  input
	refusal error
	// change applies the latest input, and repair the current generation.
	change, repair task
	// stored and drift are the state and the drift that the last job left.
	stored []byte
	drift  string

	told      string
	metricsAt time.Time
}

// Run keeps the node right until ctx ends. A value on hangUp makes it look again now.
func Run(ctx context.Context, a *agent.Agent, hangUp <-chan os.Signal) error {
	lock, err := state.BecomeDaemon(a.Root)
	if errors.Is(err, state.ErrHeld) {
		return errors.New("another nodeagent run is running")
	} else if err != nil {
		return err
	}
	defer lock.Release()
	a.Daemon = true
	d := &daemon{Agent: a, gatherer: a.Gatherer(), inputs: make(chan input), hangUp: hangUp, repair: now()}
	d.watchdog = notifyReady(a.Status)
	defer d.watchdog.stop()
	a.Status.Mark("started")
	a.Status.Begin()
	ctx = await.Observe(ctx, a.Status.Await)
	d.stored = d.readState()
	go d.follow(ctx)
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
	for {
		snap, err := d.gatherer.Await(ctx)
		if ctx.Err() != nil {
			return
		}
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
	case <-d.hangUp:
		d.Log.Info("looking again now")
		d.repair = now()
		d.gatherer.Nudge()
	case <-d.watchdog.due:
		d.watchdog.pet()
	case <-time.After(min(await.NextBeat(), d.change.left(), d.repair.left())):
	}
}

// receive checks new input at once, and sets the time to apply it.
func (d *daemon) receive(ctx context.Context, in input) {
	if in.err == nil && d.change.wanted && d.refusal == nil && in.snap.Fingerprint() == d.latest.snap.Fingerprint() {
		return // it keeps its turn
	}
	d.latest, d.refusal, d.change = in, in.err, task{}
	if in.err == nil {
		checked, err := d.Check(ctx, in.snap)
		if d.refusal = err; err != nil { // the fault may be the host's, and be mended there
			d.change.retry()
		} else {
			d.change = task{wanted: true, due: time.Now().Add(d.delay(checked))}
		}
	}
	d.Status.Update(func(r *status.Record) {
		if r.ChangeDue = (time.Time{}); d.refusal == nil && !d.change.ready() {
			r.ChangeDue = d.change.due
		}
	})
	if d.refusal != nil {
		d.report(ctx, d.refusal)
	}
}

// delay holds back a change to a node that has worked.
func (d *daemon) delay(in agent.Checked) time.Duration {
	g, good, ok := d.Current()
	if !ok || !good || d.partial(g) || g.Snapshot.Instance.ID != in.Snapshot.Instance.ID || !d.IsNews(in.Snapshot) {
		return 0
	}
	delay := share(in.Settings.Name, in.Settings.RolloutSpread)
	if delay > 0 {
		d.Log.Info("the input has changed; ROLLOUT_SPREAD holds it back", zap.Duration("for", delay.Round(time.Second)))
	}
	return delay
}

// partial reports whether a generation is from a command that ran fewer steps than the daemon does.
func (d *daemon) partial(g state.Generation) bool {
	return slices.ContainsFunc(d.Steps, func(s step.Step) bool { return !g.Steps.Has(s) })
}

// share returns a host's part of a spread, the same each time.
func share(host string, spread time.Duration) time.Duration {
	sum := sha256.Sum256([]byte(host))
	return time.Duration(float64(binary.BigEndian.Uint64(sum[:])) / math.MaxUint64 * float64(spread))
}

// report tells of an outcome, and logs it if it is new.
func (d *daemon) report(ctx context.Context, err error) {
	d.Report(ctx, err)
	d.metricsAt = time.Now()
	text, log := "the node is as its input says", d.Log.Info
	if errors.As(err, new(problem.List)) {
		text, log = "the input is refused, and nothing was changed:\n"+err.Error(), d.Log.Error
	} else if err != nil {
		text, log = err.Error(), d.Log.Error
	}
	if text != d.told {
		log(text)
	}
	d.told = text
}
