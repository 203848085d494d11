package daemon

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"runtime/debug"
	"time"

	"nodeagent/internal/agent"
	"nodeagent/internal/state"
	"nodeagent/internal/sys/await"
	"nodeagent/internal/verify/status"
)

// courtesy is how often a running job looks whether a typed command waits.
const courtesy = 100 * time.Millisecond

// Why a job is interrupted. It is always safe to run again.
var (
	errWanted = errors.New("a typed command wants the lock")
	errNews   = errors.New("the input has changed")
	errDrift  = errors.New("the host has drifted")
)

func (d *daemon) readState() []byte {
	data, _ := d.Root.ReadFile(state.Path) // one that cannot be read is rebuilt by the next job
	return data
}

// work does what is due, for as long as it may.
func (d *daemon) work(ctx context.Context) {
	if time.Since(d.metricsAt) > metricsInterval {
		d.metricsAt = time.Now()
		d.WriteMetrics(ctx)
		debug.FreeOSMemory() // its health check makes most of an idle daemon's garbage
	}
	for ctx.Err() == nil && !d.Root.Exists(state.PausedPath) && d.findWork(ctx) {
		lock, err := state.TryAcquire(d.Root)
		if err != nil {
			if !errors.Is(err, state.ErrHeld) {
				d.report(ctx, err)
			}
			return
		}
		d.noteTypedChange()
		d.runTask(ctx)
		d.stored, d.drift = d.readState(), d.Drift(ctx)
		lock.Release()
		shrink()
	}
}

// findWork reports whether a task is due. Drift that a failed job left behind
// waits for that job's retry.
func (d *daemon) findWork(ctx context.Context) bool {
	if d.change.ready() || d.repair.ready() || !bytes.Equal(d.readState(), d.stored) {
		return true
	}
	drift := d.Drift(ctx)
	if drift == "" || (drift == d.drift && d.repair.wanted) || state.Wanted(d.Root) {
		return false
	}
	d.Log.Info("repairing: " + drift)
	d.repair = now()
	return true
}

// noteTypedChange takes up what a typed command has applied. Input that was
// waiting its turn may be older than that, so it is read again.
func (d *daemon) noteTypedChange() {
	if bytes.Equal(d.readState(), d.stored) {
		return
	}
	g, _, intact := d.Current()
	if d.repair = now(); d.change.wanted || !intact || d.partial(g) || !d.IsNews(d.latest.snap) {
		d.change, d.refusal = task{}, d.latest.err
		d.gatherer.Nudge()
	}
}

func (d *daemon) runTask(ctx context.Context) {
	var next *input
	switch {
	case d.change.ready():
		next = d.runChange(ctx)
	case d.repair.ready():
		next = d.runRepair(ctx)
	}
	if next != nil {
		d.receive(ctx, *next)
	}
}

// settled reports whether trying again would change nothing.
func settled(err error) bool {
	return err == nil || errors.Is(err, agent.ErrHeld) || errors.Is(err, agent.ErrScript)
}

func interrupted(err error) bool {
	return errors.Is(err, errWanted) || errors.Is(err, errNews) || errors.Is(err, errDrift) || errors.Is(err, context.Canceled)
}

func (d *daemon) runChange(ctx context.Context) *input {
	d.Status.Update(func(r *status.Record) { r.ChangeDue = time.Time{} })
	snap := d.latest.snap
	next, err := d.supervise(ctx, func(ctx context.Context) error {
		checked, err := d.Check(ctx, snap)
		if err != nil {
			return err
		}
		return d.Converge(ctx, checked)
	})
	switch {
	case settled(err):
		d.change, d.repair = task{}, task{}
	case !d.IsNews(snap): // it is on disk, and what is left is to make it work
		d.change = task{}
		d.afterRepair(ctx, err)
		return next
	case interrupted(err):
		d.repair = now()
		d.change.retry()
		return next
	default:
		d.change.retry()
	}
	d.refusal = err
	d.report(ctx, err)
	return next
}

func (d *daemon) runRepair(ctx context.Context) *input {
	next, err := d.supervise(ctx, d.Restore)
	if !errors.Is(err, agent.ErrNoGeneration) {
		d.afterRepair(ctx, err)
	} else if d.repair = (task{}); d.latest.err == nil && d.latest.snap.Documents != nil { // then the input is all that there is
		d.change = now()
	}
	return next
}

func (d *daemon) afterRepair(ctx context.Context, err error) {
	switch {
	case interrupted(err):
		d.repair = now()
		return
	case settled(err):
		d.repair = task{}
	default:
		d.repair.retry()
	}
	d.report(ctx, cmp.Or(err, d.refusal))
}

// supervise runs a job, and interrupts it when something else should go first.
// It returns any input that came meanwhile.
func (d *daemon) supervise(ctx context.Context, job func(context.Context) error) (next *input, err error) {
	jobCtx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	done, drifted, changeWasDue := make(chan error, 1), d.Drift(ctx) != "", d.change.ready()
	go func() { done <- job(jobCtx) }()
	polls := time.NewTicker(courtesy)
	defer polls.Stop()
	for looked := time.Now(); ; {
		select {
		case err := <-done:
			if !settled(err) && jobCtx.Err() != nil {
				err = context.Cause(jobCtx)
			}
			return next, err
		case in := <-d.inputs:
			next = &in
		case <-d.hangUp:
			d.gatherer.Nudge()
		case <-d.watchdog.due:
			d.watchdog.pet()
		case <-polls.C:
		}
		switch {
		case d.Busy(): // a change is seen through to its verdict
		case state.Wanted(d.Root):
			cancel(errWanted)
		case next != nil && next.snap.Fingerprint() != d.latest.snap.Fingerprint(), !changeWasDue && d.change.ready():
			cancel(errNews)
		case time.Since(looked) > await.Beat:
			was := drifted
			if looked, drifted = time.Now(), d.Drift(ctx) != ""; drifted && !was {
				cancel(errDrift)
			}
		}
	}
}
