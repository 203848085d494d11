// Package api defines the labels, annotations and JSON that hosts, the controller and the commands exchange through
// the cluster. Different releases read each other's values, so names here never change. It does no I/O.
package api

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"nodeagent/internal/plan"
)

// What a Node has of this.
const (
	// ReportAnnotation holds a Report as JSON, and the condition ConditionType has it in words.
	ReportAnnotation = "nodeagent/report"
	ConditionType    = "NodeAgent"
	// StagedLabel is on a Node that takes turns, so that the masters know to give them.
	StagedLabel = "nodeagent/staged"
	// SlotLabel has the token of a node's turn. No node can set it.
	SlotLabel = "nodeagent." + plan.TrustedPrefix + "turn"
)

// Pools that have a meaning of their own.
const (
	DefaultPool = "default"
	MastersPool = "masters"
)

// State is how far a host is with its newest document.
type State string

// The states.
const (
	Starting State = "Starting"
	Settled  State = "Settled"
	// Waiting is for a turn, or for its share of the spread.
	Waiting  State = "Waiting"
	Changing State = "Changing"
	// RolledBack has failed a trial, and Blocked could not drain. Either stays as it was.
	RolledBack State = "RolledBack"
	Blocked    State = "Blocked"
	// Invalid is bad input, and Refused good input that a rule objects to.
	Invalid State = "Invalid"
	Refused State = "Refused"
	// Held is kept from its document by a person.
	Held   State = "Held"
	Failed State = "Failed"
)

// Report is what a host says of itself. It holds no secret.
type Report struct {
	Agent  string `json:"agent"`
	Image  string `json:"image"`
	Kernel string `json:"kernel"`
	Pool   string `json:"pool"`
	// Running and Wants are documents, each by an ID that is the same on all hosts that share it.
	Running Document `json:"running"`
	Wants   string   `json:"wants"`
	State   State    `json:"state"`
	Error   string   `json:"error,omitempty"`
	// Fault is why the host is not healthy, if it is not.
	Fault string `json:"fault,omitempty"`
	// Unread is why it cannot tell whether there is a newer document, if it cannot.
	Unread string `json:"unread,omitempty"`
	// Interruption is the cloud's. Leaving says that the host drains for it, and Returns that the VM will be back.
	Interruption string `json:"notice,omitempty"`
	Leaving      bool   `json:"leaving,omitempty"`
	Returns      bool   `json:"returns,omitempty"`

	// Rules are those in force, if the host takes turns.
	Rules Rules `json:"rules,omitzero"`
	// Change is what it needs a turn for, or has had its last one for. Minor is the kubelet's version in that.
	Change string `json:"change,omitempty"`
	Minor  int    `json:"minor,omitempty"`
	// Slot is the token of the last turn that it has begun.
	Slot string `json:"turn,omitempty"`
}

// Document is one that a host runs.
type Document struct {
	ID string `json:"id"`
	// Source is a hash of its KUBE_ENV_URL, and Versions are the bucket's for each of those, if it has them for all.
	Source   string   `json:"source,omitempty"`
	Versions []string `json:"versions,omitempty"`
}

// Rules say how a pool takes turns.
type Rules struct {
	Limit Limit `json:"limit"`
	// Soak is how long a canary must stay healthy, and Drain how long a drain may take.
	Soak  time.Duration `json:"soak"`
	Drain time.Duration `json:"drain,omitempty"`
}

// Well reports whether the host runs what it wants to, and is healthy.
func (r Report) Well() bool { return r.State == Settled && r.Fault == "" && !r.Leaving }

// Trouble returns why the host is not well, or "" if it is or will be.
func (r Report) Trouble() string {
	switch r.State {
	case RolledBack, Blocked, Invalid, Refused, Held, Failed:
		return cmp.Or(r.Error, string(r.State))
	case Settled, Waiting:
		return r.Fault
	default:
		return ""
	}
}

// Text returns the report in words.
func (r Report) Text() string {
	text := fmt.Sprintf("runs document %s, wants %s; pool %s; nodeagent %s, image %s, kernel %s",
		r.Running.ID, r.Wants, r.Pool, r.Agent, r.Image, r.Kernel)
	for _, more := range []string{r.Interruption, r.Error, r.Fault, r.Unread} {
		if more != "" && !strings.Contains(text, more) {
			text += "; " + more
		}
	}
	return text
}

// Event is something that has happened to a host.
type Event struct {
	Warning         bool
	Reason, Message string
}
