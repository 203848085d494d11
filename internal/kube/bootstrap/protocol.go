// Package bootstrap is how a node proves to the masters' controller which VM it is, and gets its kubelet's certificate.
// It asks the metadata service and the controller, and writes nothing.
package bootstrap

import (
	"crypto/sha256"
	"fmt"

	"nodeagent/internal/rollout"
)

// Path is where an Envelope is posted. The answer is an Answer, with the status 200, 403 for a refusal, or 429 or 503.
const Path = "/v1/join"

// MaxSize bounds an Envelope.
const MaxSize = 16 << 10

// Envelope is a request with the evidence of who makes it. Nodes and masters with different agents share its JSON.
type Envelope struct {
	// Request is a Request's JSON. The evidence is bound to these very bytes, and so to the cluster and the key.
	Request     []byte `json:"request"`
	Attestation []byte `json:"evidence"`
}

// Binding returns what the evidence must have been made for.
func (e Envelope) Binding() string { return fmt.Sprintf("nodeagent-join-%x", sha256.Sum256(e.Request)) }

// Request is what a node asks for.
type Request struct {
	Name string `json:"name"`
	// Authorities are the IDs of the CAs that the node trusts, which identify its cluster.
	Authorities []string `json:"authorities"`
	// CSR is in PEM. Without it the node only has itself recorded.
	CSR []byte `json:"csr,omitempty"`
	// Returning says that this host has had a certificate, so that a Node with its providerID is not an earlier VM's.
	Returning bool `json:"returning,omitempty"`
	// DryRun asks what the answer would be, and changes nothing.
	DryRun bool `json:"trial,omitempty"`
	// Pool, with DryRun, asks only for the record of the VM's pool, which is this one unless its identity has another.
	Pool string `json:"pool,omitempty"`
}

// Answer has the certificate in PEM or the pool's record, or why there is none.
type Answer struct {
	Pool        *rollout.Pool `json:"pool,omitempty"`
	Certificate []byte        `json:"certificate,omitempty"`
	Message     string        `json:"message,omitempty"`
}
