package policy

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/plan/step"
	"nodeagent/internal/state"
)

// Intent is what a run is asked to do.
type Intent int

// The intents.
const (
	// Apply applies input that has just been read.
	Apply Intent = iota
	// Refresh applies the stored input, as this agent renders it for the machine as it is now.
	Refresh
	// Repair brings the host back to the stored plan.
	Repair
	// Undo goes back to the last good generation before the current one.
	Undo
)

// Request asks for one run.
type Request struct {
	Intent Intent
	// Input is the input to Apply.
	Input cloud.Input
	Steps step.Set
	// Seen is when the daemon came upon the change, and its share of the spread
	// began. It is zero for a command that a person runs, which does not wait.
	Seen time.Time
	// Force overrules the guards that the operator may, and applies input even if it is held.
	Force bool
	// Again applies input even if it is held, as fleet retry asks.
	Again bool
	// Restore is the path of a snapshot that a person has given.
	Restore string
	// HandOver ends the run once that snapshot is staged, and leaves the rest of the restore to the daemon.
	HandOver bool
}

// Cause is why a run's plan is not simply what the host has.
type Cause int

// The causes.
const (
	// Drift is no change: the plan is the current generation's.
	Drift Cause = iota
	// NewInput is another document or attribute.
	NewInput
	// NewPlan is the same input under another agent, program or size of machine.
	NewPlan
	// NewHost is a NewPlan that cannot wait or be rolled back, as the stored one no longer works here.
	NewHost
	// FailedVerification goes back to the generation before one that failed.
	FailedVerification
	// ByHand goes back because a person said so.
	ByHand
)

func (c Cause) String() string {
	return []string{"drift", "new input", "new plan", "new host", "failed verification", "rollback by hand"}[c]
}

// CanWait reports whether the cause is a change that the host can do without.
func (c Cause) CanWait() bool { return c == NewInput || c == NewPlan }

// GoesBack reports whether the cause is a rollback.
func (c Cause) GoesBack() bool { return c == FailedVerification || c == ByHand }

// Target is what a run is to bring the host to.
type Target struct {
	Cause Cause
	// Generation has the number 0 if it is new.
	state.Generation
	// Rejected and RejectedPlan are in force once the target is written.
	Rejected, RejectedPlan *state.Rejection
	// Runs is the version that its units will run. A stored plan's programs may have been replaced.
	Runs string
	// Replaced are the programs that a rollback cannot bring back.
	Replaced []string
}

// ErrNoGeneration says that nothing has been applied yet.
var ErrNoGeneration = errors.New("no generation has been applied")

// IsNew reports whether a snapshot is neither in use nor held. current is nil if there is none that can be read.
func IsNew(st *state.State, current *state.Generation, snap cloud.Input) bool {
	if current == nil {
		return true
	}
	inUse := current.Input.Fingerprint() == snap.Fingerprint() && current.Input.Pinned == nil
	return !inUse && !isRejected(st, snap)
}

func isRejected(st *state.State, snap cloud.Input) bool {
	return st.Rejected != nil && !st.Rejected.Open() && st.Rejected.Fingerprint == snap.Fingerprint()
}

// Choose returns the generation whose input a request calls for. Select then gives it a
// plan. Of one to go back to it returns only the number, and Back does the rest.
func Choose(st *state.State, current *state.Generation, r Request) (Target, error) {
	if (r.Force || r.Again) && r.Intent == Apply {
		lifted := *st
		lifted.Rejected, lifted.RejectedPlan = nil, nil
		st = &lifted
	}
	switch {
	case r.Intent == Apply && (!r.Steps.Has(step.Services) || IsNew(st, current, r.Input)):
		return Target{Cause: NewInput, Generation: state.Generation{Input: r.Input, Steps: r.Steps}}, nil
	case current == nil:
		return Target{}, ErrNoGeneration
	case !current.Steps.Has(step.Services): // these are only files, which are on no trial
		return Target{Cause: Drift, Generation: *current}, nil
	case PhaseOf(st) == RollingBack:
		return Target{Cause: FailedVerification, Generation: state.Generation{Number: st.Verification.Previous}}, nil
	case r.Intent == Undo:
		return lastGood(st)
	}
	t := Target{Cause: Drift, Generation: *current, Rejected: st.Rejected, RejectedPlan: st.RejectedPlan}
	switch {
	case r.Intent != Apply:
	case isRejected(st, r.Input):
		t.Input.Instance, t.Input.Endpoint = r.Input.Instance, r.Input.Endpoint
	case st.Rejected != nil: // the document has changed back, which lifts all that was held with it
		t.Input, t.Steps, t.Rejected, t.RejectedPlan = r.Input, r.Steps, nil, nil
	default:
		t.Input, t.Steps = r.Input, r.Steps
	}
	return t, nil
}

func lastGood(st *state.State) (Target, error) {
	earlier := GoodBefore(st, st.Current)
	if len(earlier) == 0 {
		return Target{}, fmt.Errorf("generation %d has no good one before it to go back to", st.Current)
	}
	return Target{Cause: ByHand, Generation: state.Generation{Number: earlier[0]}}, nil
}

// GoodBefore returns the good generations before one, the newest first.
func GoodBefore(st *state.State, number int) []int {
	earlier := slices.DeleteFunc(slices.Sorted(slices.Values(st.Good)), func(n int) bool { return n >= number })
	slices.Reverse(earlier)
	return earlier
}
