package policy

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"

	"nodeagent/internal/api"
	"nodeagent/internal/rollout"
	"nodeagent/internal/state"
)

// ErrQueued says that a change waits for its turn, or for the end of a pause.
var ErrQueued = errors.New("the change waits for its turn")

// NeedsSlot reports whether a node with these settings ever asks for one.
func NeedsSlot(f state.Fleet) bool {
	return f.Pool != api.MastersPool && (f.Limit != "" || f.DrainForUpgrade)
}

// inForceOrNew returns the settings that a change takes its turn by. A document cannot lift its
// own limit, nor leave its pool, but the first to have a limit keeps to it.
func (s Situation) inForceOrNew() state.Fleet {
	if s.State.Node.Fleet.Limit != "" {
		return s.State.Node.Fleet
	}
	return state.Fleet(s.Target.Plan.Node.Fleet)
}

// change names the target among the hosts of its pool. Under the same document, what has changed is the image's.
func (s Situation) change() string {
	if s.Documents.Wants != s.Documents.Running {
		return s.Documents.Wants
	}
	sum, texts := sha256.New(), s.Target.Input.Documents
	fmt.Fprintln(sum, s.builds())
	for _, defaults := range texts[:max(len(texts)-1, 0)] {
		fmt.Fprintf(sum, "%q\n", defaults.Data)
	}
	return fmt.Sprintf("%s.%.3x", s.Documents.Wants, sum.Sum(nil))
}

// permit fills in whether a change that can wait has its turn. Its error may be a Question.
func (s Situation) permit(d *Decision, restarts []string) error {
	if !s.optional() || len(s.State.Good) == 0 || s.Current == nil || !s.Live {
		return nil
	}
	master, rules := s.Target.Plan.Node.Master, s.inForceOrNew()
	matters := len(restarts) > 0 || s.Documents.Wants != s.Documents.Running
	staged := (matters && rules.Limit != "") || (s.drainsItself() && s.changesMinor())
	if !master && (!s.Unattended || !staged || s.urgent()) {
		return nil
	}
	if s.SlotGrant == nil { // even an urgent change notes the last fleet retry, so that only a later one repeats it
		return AskSlot
	}
	d.Used = state.Slot{Change: s.change(), Token: s.SlotGrant.Token}
	if master { // one whose API server is dead cannot hear of a pause, and may need the change to live
		d.Queued = s.Unattended && s.SlotGrant.Paused && !s.urgent()
		return nil
	}
	d.Used.Pool, d.Used.Limit, d.Used.Soak = rules.Pool, cmp.Or(rules.Limit, "1"), rules.Soak
	d.Used.Minor, d.Used.Drain = s.version(s.Target.Plan.Node.Version).Minor, s.Target.Plan.Node.Fleet.DrainTimeout
	d.Queued = !rollout.Permits(d.Used.Token, d.Used.Change) || d.Used.Token == s.State.Slot.Token
	return nil
}

// drainsItself is false for a forced change, which would have a whole pool drain at once.
func (s Situation) drainsItself() bool {
	return s.Target.Plan.Node.Fleet.DrainForUpgrade && !s.Forced()
}

// MayRetry reports whether a token lets a host try again what has failed on it.
func MayRetry(st *state.State, token string) bool {
	_, failed := st.Held()
	return failed && st.Verification == nil && token != "" && token != st.Slot.Token &&
		(st.Node.Master || rollout.Permits(token, st.Slot.Change))
}

// Block notes that a change is not applied, since the host could not be drained for it.
func Block(st *state.State, t Target, d Decision, reason string) {
	r := &state.Rejection{Fingerprint: fingerprint(t.Plan), Reason: reason, Blocked: true}
	st.Slot, st.Rejected, st.RejectedPlan = d.Used, t.Rejected, r
	if t.Cause == NewInput {
		r.Fingerprint, st.Rejected, st.RejectedPlan = t.Input.Fingerprint(), r, nil
	}
}
