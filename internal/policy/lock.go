package policy

import (
	"errors"
	"fmt"
	"strings"
	"time"
)

// LockName is that of the ConfigMap in kube-system through which the masters take a change one at a time.
const LockName = "nodeagent-rollout"

// abandoned outlasts a trial and the rollback after it.
const abandoned = 10 * time.Minute

// Why a master does not get the turn.
var (
	// ErrTaken says that another master has it.
	ErrTaken = errors.New("it is the turn")
	// ErrHalted says that the change has failed on another master.
	ErrHalted = errors.New("the change is not applied")
	// ErrNoLock says that this master's API server does not tell whose turn it is.
	ErrNoLock = errors.New("the change is not applied yet, since this master cannot take its turn")
)

// NoLock is the refusal of a master whose API server does not answer, as when etcd has no quorum.
func NoLock(cause error) error { return Refusal{fmt.Errorf("%w: %w; %s", ErrNoLock, cause, ToForce)} }

// Lock is the ConfigMap's data, which masters with different agents share.
type Lock struct {
	// Holder is the master whose turn it has been Since, to apply Change.
	Holder string    `json:"holder,omitempty"`
	Since  time.Time `json:"since,omitzero"`
	Change string    `json:"change,omitempty"`
	// Failed is the change that FailedOn did not come through.
	Failed   string `json:"failed,omitempty"`
	FailedOn string `json:"failedOn,omitempty"`
}

// Take returns the record with the turn given to self. change is a decision's
// Rollout. now is the API server's time, so that the masters' clocks need not agree.
func (t Lock) Take(self, change string, now time.Time) (Lock, error) {
	if t.Holder != "" && t.Holder != self {
		if now.Sub(t.Since) < abandoned {
			return t, fmt.Errorf("%w of %s", ErrTaken, t.Holder)
		}
		t = t.End(t.Holder, true) // the change may be why it no longer answers
	}
	if overlap(strings.Fields(change), strings.Fields(t.Failed)) && t.FailedOn != self {
		return t, fmt.Errorf("%w, since it failed on %s; see nodeagent status there. "+
			"To try it here all the same, delete the ConfigMap kube-system/%s", ErrHalted, t.FailedOn, LockName)
	}
	t.Holder, t.Since, t.Change = self, now, change
	return t, nil
}

// End returns the record after self has finished. holding says that it has a
// change that it has rolled back.
func (t Lock) End(self string, holding bool) Lock {
	if t.FailedOn == self && !holding {
		t.Failed, t.FailedOn = "", ""
	}
	if t.Holder != self {
		return t
	}
	if holding && t.Change != "" {
		t.Failed, t.FailedOn = t.Change, self
	}
	return Lock{Failed: t.Failed, FailedOn: t.FailedOn}
}
