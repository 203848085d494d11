package reconcile

import (
	"fmt"
	"time"

	"nodeagent/internal/kube"
	"nodeagent/internal/state"
)

// Question is a fact that takes time to find out, so that Decide asks for it only when it matters.
type Question int

// The questions. Each has its field in Answers.
const (
	NoQuestion Question = iota
	AskServer
	AskDrain
	AskLogin
	AskTurns
	AskHealth
)

// Error lets a guard return a question in place of its verdict.
func (q Question) Error() string { return fmt.Sprintf("question %d has no answer", int(q)) }

// Answers are nil until they have been asked for.
type Answers struct {
	// Server is the API server's version, or zero if it does not say.
	Server *kube.Version
	Drain  *Drain
	Login  *Login
	Turns  *TurnsAt
	// Health is how healthy the host is before the change.
	Health *state.Goal
}

// Drain is what the cluster says of this host's Node.
type Drain struct {
	// Err is why it says nothing.
	Err error
	// Absent says that there is no such Node.
	Absent   bool
	Kubelet  kube.Version
	Cordoned bool
	// Pods are those that a drain would evict.
	Pods []string
}

// Login is what the API server in use makes of a plan's CA and kube-proxy token.
type Login struct {
	Server string
	// Unverified is why the CA does not verify the server, and Refused why that does not take the token.
	Unverified, Refused error
}

// TurnsAt is the masters' record, and the API server's time when it was read.
type TurnsAt struct {
	Turns
	Now time.Time
}
