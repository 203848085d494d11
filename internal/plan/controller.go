package plan

import "net/netip"

// What the controller has in the cluster.
const (
	// ControllerUser is who it logs in as.
	ControllerUser = "nodeagent:controller"
	// ControllerNamespace holds its Lease, and a ConfigMap for each VM that has joined by identity.
	ControllerNamespace = "nodeagent-system"
	// VerificationName is the ConfigMap in kube-system that says whether the API servers verify kubelets.
	VerificationName = "nodeagent-kubelets"

	// TrustedPrefix begins labels that no node can give itself.
	TrustedPrefix = "node-restriction.kubernetes.io/"
	// PoolLabel has the pool of a node's identity.
	PoolLabel = TrustedPrefix + "pool"
	// InstanceLabel has the cloud's ID of the VM that has proved a Node to be its own.
	InstanceLabel = "nodeagent." + TrustedPrefix + "instance"
)

// The files that systemd hands to the controller, by the names under which it finds them.
const (
	ControllerConfigName = "config.json"
	ControllerBundleName = "ca.crt"
	// ControllerPairName with .crt and .key is its certificate, both as a client and as a server.
	ControllerPairName = "controller"
)

// Controller is all that the controller is told. A newer agent reads an older one's.
type Controller struct {
	// Self is this master's Node, and Server its own API server.
	Self   string `json:"self"`
	Server string `json:"server"`
	// Cloud is empty unless VMs can prove who they are there. Metadata is where its service was reached, if it was.
	Cloud    string         `json:"cloud,omitempty"`
	Metadata netip.AddrPort `json:"metadata,omitzero"`
	// MetadataURL is set if the metadata service was reached over HTTPS.
	MetadataURL string `json:"metadataURL,omitempty"`
	// Authority is the ID of the one that signs.
	Authority string `json:"authority"`

	Identities []Identity `json:"identities,omitempty"`
	// Tokens says that nodes may join without an identity.
	Tokens bool `json:"tokens,omitempty"`
	// SignsServing says that kubelets get serving certificates.
	SignsServing bool `json:"signsServing,omitempty"`

	// GivesTurns says that it runs the pools' rollouts.
	GivesTurns bool `json:"givesTurns,omitempty"`

	// Masters are the names of those that are known before they register.
	Masters []string `json:"masters"`
	// ServerNames are the names and addresses in the API server's certificate.
	ServerNames []string       `json:"serverNames"`
	Services    []netip.Prefix `json:"services"`
	Domain      string         `json:"domain"`
}

// Identity is one whose VMs may join.
type Identity struct {
	// Name is canonical.
	Name string `json:"name"`
	// Labels go on their Nodes. PoolLabel may be among them.
	Labels map[string]string `json:"labels,omitempty"`
}

// KubeletVerification says whether a cluster's API servers are to verify kubelets.
type KubeletVerification struct {
	On bool
	// WaitingFor names the nodes that keep them from it, and why.
	WaitingFor string
}
