package policy

import (
	"time"

	"nodeagent/internal/config/kube"
	"nodeagent/internal/pki"
	"nodeagent/internal/plan"
	"nodeagent/internal/state"
)

// Question names a fact that is slow to find out. Decide asks for such a fact only when the decision depends on it.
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
	AskQuorum
)

// Error lets a guard return a question in place of its verdict.
func (q Question) Error() string { return "the question about " + q.String() + " has no answer" }

func (q Question) String() string {
	return []string{
		"nothing", "the API server's version", "the Node's pods", "the login", "admission", "serving certificates",
		"the rollout slot", "the masters' lock", "health", "the nodes' dependencies", "etcd's values",
		"an earlier cluster", "the snapshot", "etcd's quorum",
	}[q]
}

// Answers holds the answers to the questions. Each is nil until its question has been asked.
type Answers struct {
	// Server is the API server's version, or zero if the API server does not answer.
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
	// Memory is the evidence, on a master without data, that its cluster has existed. It is "" if there is none.
	Memory   *string
	Snapshot *Snapshot
	Quorum   *Quorum
}

// Nodes holds the dependencies of every node that is not a master, by name. They are zero if the node reports none.
type Nodes struct {
	NodeDependencies map[string]plan.Dependencies
	// Kubelets has the minor version of each of their kubelets, or 0 if that is unknown.
	Kubelets map[string]int
	Err      error
}

// Values holds samples from etcd of the resources that Narrowed returns.
type Values struct {
	Samples pki.Samples
	Err     error
}

// Snapshot describes the snapshot to restore.
type Snapshot struct {
	Contents Contents
	// ID is the same for every copy of one snapshot.
	ID string
	// Err is why the snapshot cannot be read. Absent is true if the file does not exist.
	Err    error
	Absent bool
	// Outage is true if the snapshot's bucket did not answer.
	Outage bool
	// Restored is true if the request has already taken effect.
	Restored bool
	// Doubt is set if it could not be determined whether the request has already taken effect.
	Doubt error
	// History has the backups.Mark of each one-time request that is known to have taken effect.
	History []string
}

// Drain describes how far this host's Node is drained.
type Drain struct {
	// Err is set if the cluster could not be asked.
	Err error
	// Absent is true if the Node does not exist.
	Absent   bool
	Kubelet  kube.Version
	Cordoned bool
	// Pods lists the pods that a drain would evict. It omits pods that were created after the cordon, which would only
	// come back.
	Pods []string
}

// Login is the result of testing a plan's CA and kube-proxy token against the API server in use.
type Login struct {
	Server string
	// Unverified is set if the CA does not verify the server. Refused is set if the server rejects the token.
	Unverified, Refused error
	// Err is set if neither the server in use nor the plan's server answers.
	Err error
}

// Admission says whether the masters would admit this node if it joined by identity.
type Admission struct {
	// Err is set if the masters would refuse the node, or do not answer.
	Err error
}

// Serving says whether the masters sign and verify kubelets' serving certificates.
type Serving struct {
	Signed, Verified bool
	Err              error
}

// SlotGrant says whether the cluster allows this host to apply a change.
type SlotGrant struct {
	// Token is the token of a node's rollout slot. On a master it is the token of the last `fleet retry`.
	Token string
	// Paused is true on a master if the masters' rollout is paused.
	Paused bool
	// CutOff is true on a node if it could not read its Node.
	CutOff bool
}

// LockAt is the masters' lock, and the API server's time when it was read.
type LockAt struct {
	Lock
	Now time.Time
	// Err is set if the lock cannot be read.
	Err error
}
