// Package policy holds every rule about what may change on a host, and when.
// Choose says which input to render, Select or Back which plan to apply, Decide
// whether and how, and Record what the state then is. It does no I/O.
package policy

import (
	"slices"

	"nodeagent/internal/state"
)

// Phase is the state of a host's newest change. docs/architecture.md has the table of them.
type Phase string

// The phases before a change is written, which the state does not show.
const (
	// Refused breaks a rule, and is looked at again until it no longer does.
	Refused Phase = "refused"
	// Waiting is held back for this host's share of ROLLOUT_SPREAD.
	Waiting Phase = "waiting"
	// Queued waits for this host's turn.
	Queued Phase = "queued"
)

// The phases that the state shows.
const (
	// None is a host to which nothing has been applied.
	None Phase = "none"
	// Verifying is written, and must bring back the health that there was before it.
	Verifying Phase = "on trial"
	// Starting is written and is not on trial, but has yet to be seen healthy.
	Starting Phase = "starting"
	// Settled has been seen healthy.
	Settled Phase = "settled"
	// RollingBack failed its trial, and the generation before it is not back yet.
	RollingBack Phase = "rolling back"
	// Held was rolled back, and is not tried again until it changes.
	Held Phase = "held"
)

// PhaseOf returns the phase that a state shows.
func PhaseOf(st *state.State) Phase {
	switch {
	case st.Current == 0:
		return None
	case st.Verification != nil && st.Verification.Failed != "":
		return RollingBack
	case st.Verification != nil:
		return Verifying
	case st.Rejected != nil || st.RejectedPlan != nil:
		return Held
	case !slices.Contains(st.Good, st.Current):
		return Starting
	}
	return Settled
}
