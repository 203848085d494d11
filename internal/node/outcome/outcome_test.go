package outcome_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"nodeagent/internal/await"
	"nodeagent/internal/node/outcome"
	"nodeagent/internal/node/status"
	"nodeagent/internal/policy"
	"nodeagent/internal/text/problem"
)

func TestAnErrorDecidesTheExitStatusAndTheNextStep(t *testing.T) {
	type want struct {
		result   outcome.Result
		exit     int
		activity status.Activity
		phase    policy.Phase
		next     outcome.Next
	}
	held := want{outcome.Held, 1, status.Ready, "", outcome.Rest}
	timedOut := want{outcome.TimedOut, 3, status.Failed, "", outcome.Retry}
	for name, c := range map[string]struct {
		err  error
		want want
	}{
		"success":      {nil, want{outcome.Done, 0, status.Ready, "", outcome.Rest}},
		"held":         {outcome.ErrHeld, held},
		"inconclusive": {outcome.ErrInconclusive, held},
		"halted":       {policy.ErrHalted, want{outcome.Halted, 1, status.Ready, policy.Refused, outcome.Retry}},
		"bad input": {problem.New(problem.Place{}, "bad"),
			want{outcome.Invalid, 2, status.Ready, policy.Refused, outcome.Retry}},
		"script":      {outcome.ErrScript, want{outcome.ScriptFailed, 1, status.Failed, "", outcome.Rest}},
		"wait":        {&await.TimeoutError{What: "the kubelet"}, timedOut},
		"deadline":    {context.DeadlineExceeded, timedOut},
		"interrupted": {context.Canceled, want{outcome.Interrupted, 1, status.Failed, "", outcome.Retry}},
		"other":       {errors.New("disk full"), want{outcome.Failed, 1, status.Failed, "", outcome.Retry}},

		"held after a timeout": {errors.Join(context.DeadlineExceeded, outcome.ErrHeld), held},
	} {
		err := c.err
		if err != nil {
			err = fmt.Errorf("applying: %w", err)
		}
		o := outcome.Of(err)
		if got := (want{o.Result, o.ExitStatus(), o.Activity(true), o.Phase(), o.Next()}); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

func TestAWrittenChangeIsRepairedInsteadOfRetried(t *testing.T) {
	for _, c := range []struct {
		outcome outcome.Outcome
		phase   policy.Phase
		next    outcome.Next
	}{
		{outcome.Outcome{Result: outcome.Refused}, policy.Refused, outcome.Retry},
		{outcome.Outcome{Result: outcome.Refused, Written: true}, "", outcome.Repair},
		{outcome.Outcome{Result: outcome.TimedOut, Written: true}, "", outcome.Repair},
		{outcome.Outcome{Result: outcome.Held, Written: true}, "", outcome.Rest},
		{outcome.Outcome{Result: outcome.Queued}, policy.Queued, outcome.Wait},
		{outcome.Outcome{Result: outcome.Deferred}, "", outcome.Wait},
	} {
		if phase, next := c.outcome.Phase(), c.outcome.Next(); phase != c.phase || next != c.next {
			t.Errorf("%+v: got %q and %d, want %q and %d", c.outcome, phase, next, c.phase, c.next)
		}
	}
}

func TestBadInputFailsAHostThatHasNeverWorked(t *testing.T) {
	if got := (outcome.Outcome{Result: outcome.Invalid}).Activity(false); got != status.Failed {
		t.Errorf("got %q, want %q", got, status.Failed)
	}
}
