package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"nodeagent/internal/host/files"
	"nodeagent/internal/node/health"
	"nodeagent/internal/plan"
	"nodeagent/internal/policy"
	"nodeagent/internal/state"
	"nodeagent/internal/state/store"
)

const (
	// How long a change has to bring back the health that there was before it.
	nodeTrial   = 30 * time.Second
	masterTrial = 3 * time.Minute
	// resumedTrial is a node's when an earlier run was cut short. The machine may
	// only now be booting, with its network and its runtime still to come.
	resumedTrial = 2 * time.Minute
	// cutOffTime ends a trial early if the host loses its Node, or a node the API server, for so long,
	// so that it is back before the cluster gives it up.
	cutOffTime = 15 * time.Second
)

// trialFailure is a change that made the host less healthy.
type trialFailure struct {
	error
	// spoilt says that an outage may be the cause instead.
	spoilt bool
}

// try brings up a generation that is on trial, and ends the trial if it passes.
func (s *starter) try(ctx context.Context) error {
	if policy.PhaseOf(s.state) != policy.Verifying {
		return nil
	}
	limit := nodeTrial
	s.goal = s.state.Verification.Goal
	lost := func(r health.Report) bool { return errors.Is(r.NodeFault, health.ErrNoNode) }
	switch {
	case s.plan.Node.Master:
		limit = masterTrial
	case s.target.Cause == policy.Drift:
		limit = resumedTrial
	default:
		lost = func(r health.Report) bool { return errors.Is(r.NodeFault, health.ErrNoNode) || s.showsOutage(r) }
	}
	sawOutage, cutOff := false, failWhen(lost)
	s.observe = func(r health.Report) error {
		sawOutage = sawOutage || s.showsOutage(r)
		return cutOff(r)
	}
	// The verdict is reached even if the caller's time runs out, or a bad change would stay.
	patient, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() {
		if errors.Is(ctx.Err(), context.Canceled) {
			cancel()
		}
	})()
	err := s.regainHealth(patient, limit)
	spoilt := err != nil && s.isSpoilt(patient, err, sawOutage)
	if err == nil {
		err = s.proveTrial(patient)
	}
	if edited := s.editedInput(); err == nil && edited != "" {
		err, spoilt = errors.New(edited+" was changed during the trial, which so shows nothing"), true
	}
	switch {
	case err == nil:
		s.state.Verification = nil
	case !errors.Is(ctx.Err(), context.Canceled): // else the next run takes the trial up
		err = trialFailure{errors.New(err.Error()), spoilt} // no longer a time-out of the caller's
	}
	return err
}

// editedInput returns a file of a unit on trial that is not as it was written, or "".
func (s *starter) editedInput() string {
	changes, _ := files.Compare(s.Root, &state.State{}, s.writable, s.plan.Files) // the next look tells of that
	for _, path := range files.Changed(changes) {
		restarted := func(unit string) bool { return slices.Contains(s.decision.Restarts, unit) }
		if slices.ContainsFunc(s.plan.Readers([]string{path}), restarted) {
			return path
		}
	}
	return ""
}

func (s *starter) regainHealth(ctx context.Context, limit time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	if _, err := s.perform(ctx, s.bringUp()); err != nil {
		return err
	}
	return health.Await(ctx, s.health, health.Wait{
		Log: s.Log, What: "the node to be as healthy as before", Goal: s.goal, Settle: true, Each: s.observe,
	})
}

// showsOutage reports whether a node lacks its API server, or a master among several its quorum.
func (s *starter) showsOutage(r health.Report) bool {
	if !s.plan.Node.Master {
		return r.NodeFault != nil && r.Node == state.Unreachable
	}
	// Its own etcd is bound to be away for a moment if it is restarted.
	return s.state.Node.Shared && slices.ContainsFunc(r.Units, func(u health.UnitReport) bool {
		return u.Name == plan.Etcd && u.Fault != nil && !u.Stopped && u.Restarts == 0 &&
			time.Since(u.Started) > cutOffTime
	})
}

// isSpoilt reports whether a trial's failure may be the cluster's fault, and not the change's.
func (s *starter) isSpoilt(ctx context.Context, failure error, sawOutage bool) bool {
	crash, crashed := errors.AsType[health.Crash](failure)
	switch {
	case s.goal.Node == state.Unreachable:
		return false
	case errors.Is(failure, health.ErrNoNode):
		return true
	case s.plan.Node.Master:
		return sawOutage && crash.Unit != plan.Etcd
	case crashed:
		return false
	}
	before, err := store.Generation(s.Root, s.state.Verification.Previous)
	answers := err == nil && before.Plan != nil && s.cluster.VersionFor(ctx, before.Plan).Minor != 0
	if _, err := s.cluster.OwnNode(ctx); err != nil {
		return !answers // else it is the change that has cut the node off
	}
	return sawOutage
}

// failWhen ends a wait once something has been lost for cutOffTime.
func failWhen(lost func(health.Report) bool) func(health.Report) error {
	had := time.Now()
	return func(r health.Report) error {
		if !lost(r) {
			had = time.Now()
		} else if time.Since(had) > cutOffTime {
			return r.NodeFault
		}
		return nil
	}
}

// takeBack notes that the trial has failed, from which the rules then choose the generation before it.
func (j *job) takeBack(ctx context.Context, cause trialFailure) error {
	trial := *j.state.Verification
	trial.Failed, trial.Outages = cause.Error(), 0
	if cause.spoilt {
		trial.Outages = j.state.Verification.Outages + 1
	}
	j.state.Verification = &trial
	j.Log.Warn(fmt.Sprintf("generation %d failed, so generation %d comes back: %v",
		j.state.Current, trial.Previous, cause))
	if err := store.Save(j.Root, j.state); err != nil { // then a later run finds it out again
		j.Log.Warn(err.Error())
	}
	if _, bounded := ctx.Deadline(); bounded { // it is seen through, whatever --timeout says
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), masterTrial)
		defer cancel()
	}
	j.request = policy.Request{Intent: policy.Repair, Steps: j.target.Steps}
	return j.converge(ctx)
}
