package policy

import (
	"testing"
	"time"

	"nodeagent/internal/state"
)

func TestWhichGenerationsAreKept(t *testing.T) {
	type ints = []int
	for name, c := range map[string]struct {
		stored, good              ints
		current, target, previous int
		cause                     Cause
		number                    int
		forget, stillGood         ints
	}{
		"the first":           {nil, nil, 0, 0, 0, NewInput, 1, nil, nil},
		"five stay":           {ints{1, 2, 3, 4}, ints{1, 4}, 4, 0, 0, NewInput, 5, nil, ints{1, 4}},
		"the oldest goes":     {ints{1, 2, 3, 4, 5}, ints{1, 5}, 5, 0, 0, NewInput, 6, ints{1}, ints{5}},
		"several go":          {ints{1, 2, 3, 4, 5, 6}, nil, 6, 0, 0, NewInput, 7, ints{1, 2}, nil},
		"the last good stays": {ints{1, 2, 3, 4, 5}, ints{1}, 5, 0, 0, NewInput, 6, ints{2}, ints{1}},
		"the current stays":   {ints{1, 2, 3, 4, 5}, nil, 1, 0, 0, NewInput, 6, ints{2}, nil},
		"the fallback stays":  {ints{1, 2, 3, 4, 5}, nil, 5, 0, 1, NewInput, 6, ints{2}, nil},
		"the files are lost":  {nil, nil, 8, 0, 0, NewInput, 9, nil, nil},
		"a repair":            {ints{1, 2, 3}, ints{1, 3}, 2, 2, 0, Drift, 2, nil, ints{1, 3}},
		"a rollback":          {ints{1, 2, 3, 4, 5, 6}, ints{1, 6}, 6, 1, 0, ByHand, 1, ints{2}, ints{1}},
	} {
		var d Decision
		if c.previous != 0 {
			d.Verification = &state.Verification{Previous: c.previous}
		}
		target := Target{Cause: c.cause, Generation: state.Generation{Number: c.target, Plan: nodePlan()}}
		e := Record(&state.State{Current: c.current, Good: c.good}, target, d, c.stored, epoch)
		equal(t, name, []any{e.State.Current, e.Forget, e.State.Good}, []any{c.number, c.forget, c.stillGood})
	}
}

func TestRecordStoresTheDecision(t *testing.T) {
	target := onNode().Target
	target.Rejected, target.RejectedPlan = &state.Rejection{Reason: "a"}, &state.Rejection{Reason: "b"}
	d := Decision{
		Restarts: list("u"), Verification: &state.Verification{Previous: 1}, Forced: "f1", Used: state.Slot{Token: "t"},
	}
	first := Record(&state.State{Slot: state.Slot{Token: "old"}}, target, d, nil, epoch)
	equal(t, "the state", first.State, state.State{
		Born: epoch, Current: 1, Node: state.NodeOf(target.Plan), Pending: d.Restarts, Verification: d.Verification,
		Rejected: target.Rejected, RejectedPlan: target.RejectedPlan, Forced: "f1", Slot: d.Used,
	})
	second := Record(&first.State, target, Decision{}, []int{1}, epoch.Add(time.Hour))
	equal(t, "what a later generation keeps", []any{second.State.Born, second.State.Slot}, []any{epoch, d.Used})
}

func TestRebuild(t *testing.T) {
	const reason = "the reason was lost with the state"
	onDisk := state.Generation{Number: 4, Input: input("old"), Plan: nodePlan()}
	onDisk.Input.Instance.ID = "i-1"
	upgraded := nodePlan()
	upgraded.Units[0].Build = "2"
	for name, c := range map[string]struct {
		newest         state.Generation
		document, plan *state.Rejection
	}{
		"nothing was rolled back": {onDisk, nil, nil},
		"a document": {state.Generation{Input: input("new"), Plan: upgraded},
			&state.Rejection{Fingerprint: input("new").Fingerprint(), Reason: reason}, nil},
		"a plan": {state.Generation{Input: input("old"), Plan: upgraded},
			nil, &state.Rejection{Fingerprint: fingerprint(upgraded), Reason: reason}},
	} {
		var st state.State
		Rebuild(&st, onDisk, c.newest, []int{2, 4, 5})
		equal(t, name, st, state.State{
			Identity: state.Identity{Instance: "i-1"}, Current: 4, Good: []int{2, 4}, Node: state.NodeOf(onDisk.Plan),
			Rejected: c.document, RejectedPlan: c.plan,
		})
	}
}
