package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	"nodeagent/internal/host/disks"
	"nodeagent/internal/host/files"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/node/outcome"
	"nodeagent/internal/node/status"
	"nodeagent/internal/plan/step"
	"nodeagent/internal/policy"
	"nodeagent/internal/state"
)

// job is one request on its way through the sequence. Each stage fills in its part.
type job struct {
	*Agent
	request policy.Request
	// wanted is the request's input, for which another may stand in.
	wanted cloud.Input
	state  *state.State
	// foreign says that the state on disk is another machine's, and has yet to be discarded.
	foreign bool
	// previewing says that nothing may be started, not even to find out how healthy the host is.
	previewing bool

	choice
	disks disks.Work
	// writable are the target's steps whose files are written.
	writable step.Set
	changes  []files.Change
	asked    policy.Situation
	bucket   bucketMemory
	decision policy.Decision

	progress
}

// progress is how far a job has come.
type progress struct {
	// step is the last one that was begun.
	step step.Step
	// turn says that the other masters wait for this one.
	turn bool
	// permit is the turn in its pool that a node has begun.
	permit *policy.SlotGrant
	// reconsider says that a new VM has asked which document its pool can do with.
	reconsider bool
	written    bool
	// unkept is the outcome's Unkept.
	unkept bool
	// backedUp says that a snapshot has been taken before the change.
	backedUp bool
	// handOver leaves a restore to the daemon once it is staged.
	handOver bool
}

func (a *Agent) newJob(r policy.Request) *job {
	r.Steps = a.Steps
	return &job{Agent: a, request: r, wanted: r.Input}
}

// deferral ends a job that must wait.
type deferral struct{ until time.Time }

func (deferral) Error() string { return "ROLLOUT_SPREAD holds the change back" }

func (j *job) outcome(err error) outcome.Outcome {
	if d, ok := errors.AsType[deferral](err); ok {
		return outcome.Outcome{Result: outcome.Deferred, Due: d.until}
	}
	if errors.Is(err, policy.ErrQueued) {
		return outcome.Outcome{Result: outcome.Queued, Due: j.Clock.Now().Add(j.queuePause())}
	}
	o := outcome.Of(err)
	o.Stands = j.reconsider && (err != nil || j.IsNew(j.wanted))
	o.Step, o.Written, o.Unkept = j.step, j.written, j.unkept
	if o.Result == outcome.Refused {
		o.Step = step.Services
	}
	return o
}

// assess goes as far as the rules that need nothing but the input and the state.
func (j *job) assess(ctx context.Context) (err error) {
	j.Status.Mark("metadata read")
	j.state, j.foreign, err = j.foresee(ctx, j.request.Input)
	if err != nil {
		return err
	}
	if err := j.choose(ctx); err != nil {
		return err
	}
	return objection(policy.Decide(j.situation()))
}

// run carries the request out, and takes back a change that fails its trial. The caller holds the lock.
func (j *job) run(ctx context.Context) (err error) {
	defer j.watcher.setBusy(false)
	defer j.dropSnapshot()
	j.state, err = j.load(ctx, j.request.Input)
	if err != nil {
		return err
	}
	j.foreign, j.turn = false, j.state.Verification != nil
	defer func() {
		j.undrain(ctx)
		j.endTurn(ctx, err)
		j.leaveTurn(err)
	}()
	j.standIn(ctx)
	err = j.converge(ctx)
	for range 3 { // a master learns of its snapshot, its data and its cluster only on the way
		if errors.Is(err, errAgain) {
			j.choice = choice{}
			err = j.converge(ctx)
		}
	}
	if err == nil {
		err = j.migrate(ctx)
	}
	if failure, ok := errors.AsType[trialFailure](err); ok {
		err = j.takeBack(ctx, failure)
	}
	if errors.Is(err, policy.ErrNoData) {
		j.noteBackups()
	}
	return j.verdict(err)
}

// converge decides and acts. The stages before the last alter what a plan
// follows from, or take long, so after each that did anything it decides again.
func (j *job) converge(ctx context.Context) error {
	if err := j.decide(ctx); err != nil {
		return err
	}
	if j.target.Cause == policy.NewInput {
		clear(j.warned)
	}
	j.Status.Update(func(r *status.Record) { r.State = status.Applying })
	for _, stage := range j.preparations() {
		acted, err := j.perform(ctx, stage())
		if acted && err == nil {
			j.choice = choice{}
			err = j.decide(ctx)
		}
		if err != nil {
			return err
		}
	}
	j.warnOfInput()
	j.logFallbacks()
	_, err := j.perform(ctx, j.application())
	return err
}

func (j *job) warnOfInput() {
	for _, p := range j.warnings() {
		j.warn(p.String())
	}
	for _, caveat := range j.caveats {
		j.warn(caveat)
	}
}

// verdict adds to a run's error what the state says of a change that was rolled back.
func (j *job) verdict(err error) error {
	held, failed := j.state.Held()
	cause, intent := j.target.Cause, j.request.Intent
	harmless := err == nil || errors.Is(err, outcome.ErrScript) || errors.Is(err, errAddon)
	switch {
	case cause == policy.FailedVerification && policy.PhaseOf(j.state) == policy.RollingBack:
		// Whatever is in the way, it is not the user's input, and something has been changed.
		return fmt.Errorf("generation %d failed: %s; it cannot be rolled back yet: %s",
			j.state.Current, j.state.Verification.Failed, err.Error())
	case cause == policy.FailedVerification && !harmless:
		return fmt.Errorf("%s; and generation %d is not healthy either: %w", held, j.state.Current, err)
	case cause == policy.FailedVerification && intent != policy.Undo:
		return j.heldError(held)
	case err != nil:
		return err
	case intent == policy.Repair && j.unrendered != nil:
		return fmt.Errorf("the host is kept to its stored plan, whose input is no longer valid: %w", j.unrendered)
	case intent == policy.Repair || intent == policy.Undo || !j.target.Steps.Has(step.Services):
	case failed:
		return j.heldError(held)
	case held != "":
		j.warn(held)
	}
	return nil
}

func (j *job) heldError(held string) error {
	if j.state.Retries() {
		return fmt.Errorf("%s; %w", held, outcome.ErrInconclusive)
	}
	return fmt.Errorf("%s; %w", held, outcome.ErrHeld)
}
