package policy

import (
	"slices"
	"strings"

	"nodeagent/internal/api"
	"nodeagent/internal/plan"
)

// Node is what the cluster has of this host's Node.
type Node struct {
	// UID is empty if there is none.
	UID        string
	ProviderID string
	Cordoned   bool
	// Ranges are those that the master has given it.
	Ranges       []string
	Dependencies plan.Dependencies
	// Holds say why its host drains it. That cordon does not count as Cordoned.
	Holds []string
	// Slot is its api.TurnLabel, and Staged says that it has the api.StagedLabel.
	Slot   string
	Staged bool
	Report api.Report
	// Instance is the VM that the masters know it to be, if they know.
	Instance string
}

// Attested reports whether the masters know the Node to be that of an instance, whose ID may not be known.
func (n Node) Attested(instance string) bool {
	return n.Instance != "" && (instance == "" || instance == n.Instance)
}

// LeftBehind reports whether the Node is that of a VM whose place another, with this providerID, has taken.
func (n Node) LeftBehind(successor string) bool {
	return successor != "" && n.ProviderID != "" && n.ProviderID != successor
}

// Care is what a host that has joined must do about its Node.
type Care struct {
	// Why is empty if there is nothing to do. Else the kubelet is restarted, as it
	// registers only when it starts, and takes a range only once.
	Why string
	// Renumber first stops the pods that have an address, since their range may be another node's by now.
	Renumber bool
}

// CareFor compares a Node with the allocated ranges that the host's pods are on, if they are on any.
func CareFor(node Node, inUse []string) Care {
	switch {
	case node.UID == "":
		return Care{"the Node has been deleted", len(inUse) > 0}
	case len(inUse) > 0 && !slices.Equal(inUse, node.Ranges):
		return Care{"the pod range " + strings.Join(inUse, ",") + " is no longer the Node's", true}
	}
	return Care{}
}
