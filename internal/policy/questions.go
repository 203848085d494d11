package policy

import (
	"time"

	"nodeagent/internal/config/kube"
	"nodeagent/internal/pki"
	"nodeagent/internal/plan"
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
	AskAdmission
	AskServing
	AskSlot
	AskLock
	AskHealth
	AskNodes
	AskValues
	AskMemory
	AskSnapshot
)

// Error lets a guard return a question in place of its verdict.
func (q Question) Error() string { return "the question about " + q.String() + " has no answer" }

func (q Question) String() string {
	return []string{
		"nothing", "the API server's version", "the Node's pods", "the login", "admission", "serving certificates",
		"the rollout slot", "the masters' lock", "health", "the nodes' dependencies", "etcd's values",
		"an earlier cluster", "the snapshot",
	}[q]
}

// Answers are nil until they have been asked for.
type Answers struct {
	// Server is the API server's version, or zero if it does not say.
	Server    *kube.Version
	Drain     *Drain
	Login     *Login
	Admission *Admission
	Serving   *Serving
	SlotGrant *SlotGrant
	Lock      *LockAt
	// Health is how healthy the host is before the change.
	Health *state.Goal
	Nodes  *Nodes
	Values *Values
	// Memory is what shows a blank master that its cluster has existed, or "".
	Memory   *string
	Snapshot *Snapshot
}

// Nodes is what those that are not masters rely on, by name. It is zero for one that does not say.
type Nodes struct {
	NodeDependencies map[string]plan.Dependencies
	Err              error
}

// Values are those that etcd has of the resources that are Narrowed.
type Values struct {
	Samples pki.Samples
	Err     error
}

// Snapshot is the one that is to be restored.
type Snapshot struct {
	Contents Contents
	// Err is why it cannot be read, and Absent says that there is no such file.
	Err    error
	Absent bool
	// Outage says that its bucket has not answered.
	Outage bool
	// Offered says that another master has it, and Restored that the request has acted before.
	Offered, Restored bool
	// Doubt is why it is not known whether the request has acted before.
	Doubt error
	// History has the RestoreMark of each request that is known to have acted.
	History []string
}

// Drain is what the cluster says of this host's Node.
type Drain struct {
	// Err is why it says nothing.
	Err error
	// Absent says that there is no such Node.
	Absent   bool
	Kubelet  kube.Version
	Cordoned bool
	// Pods are those that a drain would evict, except for any that came after the cordon, as they would come again.
	Pods []string
}

// Login is what the API server in use makes of a plan's CA and kube-proxy token.
type Login struct {
	Server string
	// Unverified is why the CA does not verify the server, and Refused why that does not take the token.
	Unverified, Refused error
	// Err is why neither that server nor the plan's says.
	Err error
}

// Admission is what the masters would say if this node joined by identity.
type Admission struct {
	// Err is why they would not admit it, or do not say.
	Err error
}

// Serving is what the masters do with kubelets' serving certificates.
type Serving struct {
	Signed, Verified bool
	Err              error
}

// SlotGrant is what the cluster says of whether this host may change.
type SlotGrant struct {
	// Token is a node's turn, or on a master the word of the last fleet retry.
	Token string
	// Paused is a master's.
	Paused bool
}

// LockAt is the masters' record, and the API server's time when it was read.
type LockAt struct {
	Lock
	Now time.Time
	// Err is why it cannot be read.
	Err error
}
