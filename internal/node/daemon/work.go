package daemon

import (
	"bytes"
	"context"
	"errors"
	"time"

	"nodeagent/internal/await"
	"nodeagent/internal/node/outcome"
	"nodeagent/internal/policy"
	"nodeagent/internal/state"
	"nodeagent/internal/state/store"
)

const (
	metricsInterval = time.Minute
	// courtesy is how often a running job looks whether a person's command waits.
	courtesy = 100 * time.Millisecond
	// refreshDelay lets metadata's input go first, and a package finish replacing its programs.
	refreshDelay = 2 * time.Second
	// repairTime outlasts a repair's wait for an API server that is down.
	repairTime = time.Minute
	// longRepair outlasts any that gets somewhere.
	longRepair = 10 * time.Minute
)

func (d *daemon) readState() []byte {
	data, _ := d.Root.ReadFile(state.Path) // one that cannot be read is rebuilt by the next job
	return data
}

// work does what is due, for as long as it may.
func (d *daemon) work(ctx context.Context) {
	d.checkHealth(ctx)
	for d.heedTurn(); ctx.Err() == nil && !d.Root.Exists(state.PausedPath) && d.findWork(ctx); d.heedTurn() {
		lock, err := store.TryAcquire(d.Root)
		if err != nil {
			if !errors.Is(err, store.ErrLocked) {
				d.report(ctx, outcome.Of(err))
			}
			return
		}
		d.noteOutsideChange()
		d.runTask(ctx)
		d.stored, d.drift = d.readState(), d.Drift(ctx)
		lock.Release()
		d.Host.FreeMemory()
	}
}

// checkHealth keeps the metrics and the host's report fresh.
func (d *daemon) checkHealth(ctx context.Context) {
	if time.Since(d.metricsAt) > metricsInterval {
		d.metricsAt = time.Now()
		d.WriteMetrics(ctx)
		d.Host.FreeMemory() // the check makes most of an idle daemon's garbage
	}
}

// heedTurn has what waits for a turn look again once one has come.
func (d *daemon) heedTurn() {
	if d.latest.snap.Documents == nil {
		return
	}
	turn, again := d.Released()
	for _, t := range []*task{&d.change, &d.refresh} {
		if turn && t.last.Err == nil {
			t.due = time.Time{}
		}
	}
	if again && d.latest.err == nil {
		d.Log.Info("trying again what has failed here")
		d.change = task{wanted: true, request: policy.Request{
			Intent: policy.Apply, Input: d.latest.snap, Again: true,
		}}
	}
}

// ready returns the task that is to run now, or nil.
func (d *daemon) ready() *task {
	for _, t := range []*task{&d.change, &d.refresh, &d.repair} {
		if t.ready() {
			return t
		}
	}
	return nil
}

// findWork reports whether a task is due. Drift that a failed job left behind
// waits for that job's retry.
func (d *daemon) findWork(ctx context.Context) bool {
	if d.ready() != nil || !bytes.Equal(d.readState(), d.stored) {
		return true
	}
	drift := d.Drift(ctx)
	if drift == "" || (drift == d.drift && d.repair.wanted) || store.Wanted(d.Root) {
		return false
	}
	d.Log.Info("repairing: " + drift)
	d.RecordEvent(false, "Repaired", drift)
	d.repairNow()
	return true
}

// noteOutsideChange takes up what a person's command has applied. Input that was
// waiting its turn may be older than that, so it is read again.
func (d *daemon) noteOutsideChange() {
	if bytes.Equal(d.readState(), d.stored) {
		return
	}
	d.refresh = task{}
	d.repairNow()
	current := d.Current()
	if d.change.wanted || current == nil || !current.Steps.HasAll(d.Steps) || !d.IsNew(d.latest.snap) {
		d.change = task{last: outcome.Of(d.latest.err)}
		d.gatherer.Nudge()
	}
}

func (d *daemon) runTask(ctx context.Context) {
	t := d.ready()
	if t == nil {
		return
	}
	if t == &d.repair && !d.refresh.wanted && d.Outdated(ctx) {
		request := policy.Request{Intent: policy.Refresh, Seen: d.Clock.Now()}
		d.refresh = task{wanted: true, request: request, due: time.Now().Add(refreshDelay)}
	}
	if t.last.Result == outcome.Deferred {
		t.last, t.request.Seen = outcome.Outcome{}, time.Time{} // it has waited, whatever the date has done meanwhile
		d.showDue()
	}
	next, o := d.supervise(ctx, t)
	request := t.request
	d.followUp(ctx, t, o)
	if o.Stands && !d.change.wanted {
		d.change = task{request: request, last: o}
		if o.Err != nil {
			d.change.pause = maxRetry
		}
		d.change.retry()
	}
	if o.Unkept {
		d.gatherer.Nudge()
	}
	if next != nil {
		d.receive(ctx, *next)
	}
	if !d.change.wanted && d.latest.err == nil && d.latest.snap.Documents != nil && d.Retries() {
		d.change.request = policy.Request{Intent: policy.Apply, Input: d.latest.snap}
		d.change.pause = maxRetry
		d.change.retry()
	}
}

// preempts reports whether another task is to go before one that has been running for some time.
func (d *daemon) preempts(running *task, ran time.Duration) bool {
	switch first := d.ready(); {
	case first == nil || first == running:
		return false
	case first.last.Result == outcome.Queued && !first.due.IsZero(): // it would only ask for its turn again
		return ran > longRepair
	default: // one that is only tried again may be waiting for the repair
		return first.last.Err == nil || ran > repairTime
	}
}

// supervise runs a task, and interrupts it when something else should go first.
// It is always safe to run again. It returns any input that came meanwhile.
func (d *daemon) supervise(ctx context.Context, t *task) (next *input, _ outcome.Outcome) {
	jobCtx, interrupt := context.WithCancel(ctx)
	defer interrupt()
	done, request, drifted := make(chan outcome.Outcome, 1), t.request, d.Drift(ctx) != ""
	go func() { done <- d.Run(jobCtx, request) }()
	polls := time.NewTicker(courtesy)
	defer polls.Stop()
	for began, looked := time.Now(), time.Now(); ; {
		select {
		case o := <-done:
			if jobCtx.Err() != nil && o.Next() != outcome.Rest && o.Next() != outcome.Wait {
				o.Result = outcome.Interrupted
			}
			return next, o
		case in := <-d.inputs:
			next = &in
		case <-d.hangUp:
			d.gatherer.Nudge()
		case <-d.watchdog.due:
			d.watchdog.pet()
		case <-polls.C:
		}
		if t == &d.repair { // it may wait for minutes, on a host whose fault is news
			d.heedTurn()
			d.checkHealth(ctx)
		}
		newInput := next != nil && next.snap.Fingerprint() != d.latest.snap.Fingerprint()
		switch {
		case d.Busy(): // a change is seen through to its verdict
		case newInput, store.Wanted(d.Root), d.preempts(t, time.Since(began)):
			interrupt()
		case time.Since(looked) > await.Beat:
			was := drifted
			looked, drifted = time.Now(), d.Drift(ctx) != ""
			if drifted && !was {
				interrupt()
			}
		}
	}
}
