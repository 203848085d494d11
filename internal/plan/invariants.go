package plan

import (
	"cmp"
	"crypto/sha256"
	"fmt"
)

// Invariants are what a cluster's nodes, pods and stored objects rely on a master
// for. No rollback undoes what they made of other terms meanwhile.
type Invariants struct {
	// Authority signs, and Trusted are all that are trusted, each by its pki.ID.
	Authority string
	Trusted   []string
	// Services is their range, and Pods the one that nodes are given theirs from, if they are.
	Services, Pods []string
	// Names are those that the user gave the API server, with KUBERNETES_MASTER_NAME's first. It listens on Port.
	Names []string
	Port  string
	// Issuers and AccountKeys verify service-account tokens. The first of each signs.
	Issuers, AccountKeys []string
	// ProxyTokens are those that kube-proxy may use, each by its TokenID.
	ProxyTokens []string
	// Identities says that nodes may join by identity, and that their kube-proxy then needs no token.
	Identities bool
	// EtcdServers are those of an external etcd. EtcdAuthority is the one that several members share.
	EtcdServers   []string
	EtcdAuthority string
	// Flags are the user's that say where the API server's data is and what opens it.
	Flags map[string]string
}

// EtcdPrefix returns what the API server's keys in etcd begin with.
func (t Invariants) EtcdPrefix() string { return cmp.Or(t.Flags["etcd-prefix"], "/registry") }

// DependenciesAnnotation holds a Reliance, as JSON, on a host's Node.
const DependenciesAnnotation = "nodeagent/relies-on"

// Dependencies is what a host needs of its cluster. Hosts with different agents share its JSON.
type Dependencies struct {
	// Server is the HOST:PORT that a node dials, and ProxyToken the TokenID of its kube-proxy's token.
	Server     string `json:"server,omitempty"`
	ProxyToken string `json:"proxyToken,omitempty"`
	// Trusted are a node's authorities, and Issuer the one that signed its kubelet's certificate.
	Trusted []string `json:"trusted,omitempty"`
	Issuer  string   `json:"issuer,omitempty"`
	// Identity says that it joins by identity, and ServingCert that its kubelet serves under the cluster's CA.
	Identity    bool `json:"identity,omitempty"`
	ServingCert bool `json:"servingCert,omitempty"`
	// PodRange is what must be routed to it, if its pods are on the agent's own bridge.
	PodRange []string `json:"podRange,omitempty"`
}

// TokenID tells a cluster's few tokens apart, and is too short to test a guess against.
func TokenID(token string) string { return fmt.Sprintf("%.3x", sha256.Sum256([]byte(token))) }
