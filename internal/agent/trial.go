package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	"nodeagent/internal/reconcile"
	"nodeagent/internal/state"
	"nodeagent/internal/state/store"
	"nodeagent/internal/verify/health"
)

const (
	// How long a change has to bring back the health that there was before it.
	nodeTrial   = 30 * time.Second
	masterTrial = 3 * time.Minute
	// resumedTrial is a node's when an earlier run was cut short. The machine may
	// only now be booting, with its network and its runtime still to come.
	resumedTrial = 2 * time.Minute
	// cutOff ends a node's trial early if it loses the API server for so long,
	// so that it is back before the cluster gives it up.
	cutOff = 15 * time.Second
)

// trialFailure is a change that made the host less healthy.
type trialFailure struct{ error }

// try brings up a generation that is on trial, and ends the trial if it passes.
func (s *starter) try(ctx context.Context) error {
	if reconcile.PhaseOf(s.state) != reconcile.OnTrial {
		return nil
	}
	limit := nodeTrial
	s.goal, s.observe = s.state.Trial.Goal, nil
	switch {
	case s.plan.Node.Master:
		limit = masterTrial
	case s.target.Cause == reconcile.Drift:
		limit = resumedTrial
	default:
		s.observe = failWhenCutOff()
	}
	// The verdict is reached even if the caller's time runs out, or a bad change would stay.
	trial, cancel := context.WithTimeout(context.WithoutCancel(ctx), limit)
	defer cancel()
	defer context.AfterFunc(ctx, func() {
		if errors.Is(ctx.Err(), context.Canceled) {
			cancel()
		}
	})()
	_, err := s.perform(trial, s.bringUp())
	if err == nil {
		err = health.Await(trial, s.health, health.Wait{
			Log: s.Log, What: "the node to be as healthy as before", Goal: s.goal, Settle: true, Each: s.observe,
		})
	}
	switch {
	case err == nil:
		s.state.Trial = nil
	case !errors.Is(ctx.Err(), context.Canceled): // else the next run takes the trial up
		err = trialFailure{errors.New(err.Error())} // no longer a time-out of the caller's
	}
	return err
}

func failWhenCutOff() func(health.Report) error {
	reached := time.Now()
	return func(r health.Report) error {
		if r.NodeFault == nil || r.Node > state.Unreachable {
			reached = time.Now()
		} else if time.Since(reached) > cutOff {
			return r.NodeFault
		}
		return nil
	}
}

// takeBack notes that the trial has failed, from which the rules then choose the generation before it.
func (j *job) takeBack(ctx context.Context, cause error) error {
	trial := *j.state.Trial
	trial.Failed = cause.Error()
	j.state.Trial = &trial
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
	j.request = reconcile.Request{Intent: reconcile.Repair, Steps: j.target.Steps}
	return j.converge(ctx)
}
