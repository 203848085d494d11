// Package outcome says how a run ended. The exit status, the status and the
// daemon's next step all follow from that, by one table. It does no I/O.
package outcome

import (
	"context"
	"errors"
	"time"

	"nodeagent/internal/await"
	"nodeagent/internal/node/status"
	"nodeagent/internal/plan/step"
	"nodeagent/internal/policy"
	"nodeagent/internal/text/problem"
)

// Result is the kind of an outcome.
type Result int

// The results.
const (
	Done Result = iota
	// Deferred waits for its share of the spread.
	Deferred
	// Queued waits for its turn in the pool.
	Queued
	// Held is a change that failed its trial, now or earlier.
	Held
	// Halted is a change that failed on another master.
	Halted
	// Invalid is bad input.
	Invalid
	// Refused is good input that a rule objects to.
	Refused
	// ScriptFailed leaves the node as it is.
	ScriptFailed
	TimedOut
	Interrupted
	Failed
)

// Next is what the daemon does after a run.
type Next int

// The next steps.
const (
	// Rest, since the same again would change nothing.
	Rest Next = iota
	// Wait until the outcome's Due.
	Wait
	// Retry the request after a pause.
	Retry
	// Repair, since the change is written and what is left is to make it work.
	Repair
)

// The exit statuses.
const (
	ExitFailed   = 1
	ExitBadInput = 2
	ExitTimedOut = 3
)

var table = map[Result]struct {
	exit     int
	activity status.Activity
	// phase is that of a change which was not written.
	phase policy.Phase
	next  Next
}{
	Done:         {0, status.Ready, "", Rest},
	Deferred:     {0, status.Ready, "", Wait},
	Queued:       {0, status.Ready, policy.Queued, Wait},
	Held:         {ExitFailed, status.Ready, "", Rest},
	Halted:       {ExitFailed, status.Ready, policy.Refused, Retry},
	Invalid:      {ExitBadInput, status.Ready, policy.Refused, Retry},
	Refused:      {ExitFailed, status.Failed, policy.Refused, Retry},
	ScriptFailed: {ExitFailed, status.Failed, "", Rest},
	TimedOut:     {ExitTimedOut, status.Failed, "", Retry},
	Interrupted:  {ExitFailed, status.Failed, "", Retry},
	Failed:       {ExitFailed, status.Failed, "", Retry},
}

// Errors that mark a result.
var (
	ErrHeld         = errors.New("the node stays on its last good generation until the document changes")
	ErrInconclusive = errors.New("an outage disturbed its verification, so it is tried again once the host is healthy")
	ErrScript       = errors.New("k8s-user-startup-script")
)

// Outcome is how a run ended. Its zero value is success.
type Outcome struct {
	Result Result
	Err    error
	// Step is the last one that was begun, if any was.
	Step step.Step
	// Due is when a deferred change may be applied.
	Due time.Time
	// Written says that the run got as far as storing its plan.
	Written bool
	// Stands says that the request is to be made again, as the host runs another document for now, or may yet.
	Stands bool
	// Unkept says that a new plan's objects are not in the cluster yet, as only the newest input may put them there.
	Unkept bool
}

// Of returns the outcome of a run that ended in err.
func Of(err error) Outcome { return Outcome{Result: resultOf(err), Err: err} }

func resultOf(err error) Result {
	switch {
	case err == nil:
		return Done
	case errors.Is(err, ErrHeld), errors.Is(err, ErrInconclusive):
		return Held
	case errors.Is(err, policy.ErrHalted):
		return Halted
	case errors.As(err, new(problem.List)):
		return Invalid
	case errors.As(err, new(policy.Refusal)):
		return Refused
	case errors.Is(err, ErrScript):
		return ScriptFailed
	case errors.As(err, new(*await.TimeoutError)), errors.Is(err, context.DeadlineExceeded):
		return TimedOut
	case errors.Is(err, context.Canceled):
		return Interrupted
	}
	return Failed
}

// ExitStatus returns the status that a command ends with.
func (o Outcome) ExitStatus() int { return table[o.Result].exit }

// Activity returns what status says of the agent. worked says that the host
// has been healthy, so that there is something for it to run on with.
func (o Outcome) Activity(worked bool) status.Activity {
	if o.Result == Invalid && !worked {
		return status.Failed
	}
	return table[o.Result].activity
}

// Phase returns that of the run's change if the state does not show it, else "".
func (o Outcome) Phase() policy.Phase {
	if o.Written {
		return ""
	}
	return table[o.Result].phase
}

// Next returns the daemon's next step.
func (o Outcome) Next() Next {
	next := table[o.Result].next
	if next == Retry && o.Written {
		return Repair
	}
	return next
}
