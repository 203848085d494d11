package policy

import (
	"cmp"
	"slices"
	"time"

	"nodeagent/internal/state"
)

// kept is the number of generations that are kept.
const kept = 5

// Entry is what goes into the state along with a target's files.
type Entry struct {
	State      state.State
	Generation state.Generation
	// Forget are the generations to remove.
	Forget []int
}

// Record numbers a target's generation, and returns the state that follows from
// a decision. stored are the numbers of the generations that there are, oldest first.
func Record(st *state.State, t Target, d Decision, stored []int, now time.Time) Entry {
	next, g := *st, t.Generation
	if g.Number == 0 {
		g.Number, g.Time = slices.Max(append([]int{st.Current}, stored...))+1, now.UTC()
		stored = append(slices.Clip(stored), g.Number)
	}
	next.Current, next.Node, next.Pending, next.Verification = g.Number, state.NodeOf(g.Plan), d.Restarts, d.Verification
	next.Rejected, next.RejectedPlan, next.Forced = t.Rejected, t.RejectedPlan, d.Forced
	next.Slot = cmp.Or(d.Used, st.Slot)
	if next.Born.IsZero() {
		next.Born = g.Time
	}

	// The oldest go, but not one to fall back on.
	needed := append([]int{g.Number, st.Current}, st.Good[max(len(st.Good)-1, 0):]...)
	if d.Verification != nil {
		needed = append(needed, d.Verification.Previous)
	}
	var forget []int
	for _, n := range stored {
		if len(stored)-len(forget) > kept && !slices.Contains(needed, n) {
			forget = append(forget, n)
		}
	}
	next.Good = slices.DeleteFunc(slices.Clone(st.Good), func(n int) bool {
		return slices.Contains(forget, n) || (t.Cause.GoesBack() && n > g.Number)
	})
	return Entry{next, g, forget}
}

// Rebuild fills in a state of which both copies were lost, from the generation that is on disk. A newer one was
// rolled back. A person may go back to any earlier one among those stored that is not known to have failed.
func Rebuild(st *state.State, onDisk, newest state.Generation, stored []int) {
	st.Current, st.Good = onDisk.Number, stored[:slices.Index(stored, onDisk.Number)+1]
	st.Node, st.Instance = state.NodeOf(onDisk.Plan), onDisk.Input.Instance.ID
	const reason = "the reason was lost with the state"
	switch {
	case newest.Input.Fingerprint() != onDisk.Input.Fingerprint():
		st.Rejected = &state.Rejection{Fingerprint: newest.Input.Fingerprint(), Reason: reason}
	case fingerprint(newest.Plan) != fingerprint(onDisk.Plan):
		st.RejectedPlan = &state.Rejection{Fingerprint: fingerprint(newest.Plan), Reason: reason}
	}
}
