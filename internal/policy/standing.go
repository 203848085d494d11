package policy

import (
	"cmp"
	"slices"

	"nodeagent/internal/api"
	"nodeagent/internal/state"
)

// Standing is what a host knows of itself, beside its state, when it reports.
type Standing struct {
	// Report has the facts that need no judging.
	api.Report
	// Phase is that of a change which has not been written, and Failed says that the last run has.
	Phase          Phase
	Failed, Paused bool
	// Invalid says that the last run has failed for its input.
	Invalid bool
	// Queued is the turn that it waits for, and Begun the one that it is in. Either may be zero.
	Queued, Begun state.Slot
	// Draining says that it does so for a change.
	Draining bool
	// Granted is its Node's TurnLabel.
	Granted string
}

// ReportOf returns what a host says of itself.
func ReportOf(st *state.State, s Standing) api.Report {
	r, turn := s.Report, cmp.Or(s.Begun, st.Slot)
	held, failed := st.Held()
	r.Slot, r.Change = turn.Token, turn.Change
	switch {
	case s.Begun != state.Slot{}, st.Verification != nil, s.Draining && len(st.Good) > 0:
		r.State, r.Error = api.Changing, ""
	case s.Queued != state.Slot{} && !s.Paused:
		turn, r.State, r.Change = s.Queued, api.Waiting, s.Queued.Change
	case s.Phase == Refused && s.Invalid:
		r.State = api.Invalid
	case s.Phase == Refused:
		r.State = api.Refused
	case s.Paused && r.Wants != r.Running.ID && (held == "" || failed):
		r.State, r.Change, r.Error = api.Held, "", "its daemon is paused"
	case st.Retries():
		r.State, r.Error = api.Waiting, held
	case held != "":
		r.State, r.Error = heldState(st, failed), held
	case s.Failed:
		r.State = api.Failed
	case !slices.Contains(st.Good, st.Current):
		r.State = api.Starting
	case s.Phase != "" || r.Wants != r.Running.ID:
		r.State, r.Change = api.Waiting, ""
	default:
		r.State = api.Settled
	}
	if r.State == api.Changing || r.State == api.Starting {
		r.Fault = "" // it is from before
	}
	rules := st.Node.Fleet
	// A host stays in its pool, and with its rules, for as long as its turn matters there.
	if inTurn := s.Granted == turn.Token || r.State != api.Settled; turn.Limit != "" && inTurn && r.Change != "" {
		rules.Pool, rules.Limit, rules.Soak, rules.DrainTimeout = turn.Pool, turn.Limit, turn.Soak, turn.Drain
		r.Minor = turn.Minor
	}
	r.Pool = cmp.Or(rules.Pool, api.DefaultPool)
	if st.Node.Master {
		r.Pool, r.Slot, r.Change = api.MastersPool, "", ""
	} else if rules.Limit != "" {
		r.Rules = api.Rules{Limit: api.Limit(rules.Limit), Soak: rules.Soak, Drain: rules.DrainTimeout}
	}
	return r
}

func heldState(st *state.State, failed bool) api.State {
	switch {
	case st.Blocked():
		return api.Blocked
	case failed:
		return api.RolledBack
	}
	return api.Held
}
