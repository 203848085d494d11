package kubeapi

import (
	"fmt"
	"time"

	"nodeagent/internal/api"
	"nodeagent/internal/text/tree"
)

// Events is the path of those that are about Nodes.
const Events = "/api/v1/namespaces/default/events"

// NodeEvent returns the object for an Event of some name about a Node, from a component on a host.
func NodeEvent(name, node, component, host string, e api.Event) tree.Tree {
	severity, now := "Normal", time.Now().UTC().Format(time.RFC3339)
	if e.Warning {
		severity = "Warning"
	}
	return tree.Tree{
		"apiVersion": "v1", "kind": "Event", "metadata": tree.Tree{"name": name},
		"involvedObject": tree.Tree{"kind": "Node", "name": node, "uid": node}, // as a kubelet names its Node
		"type":           severity, "reason": e.Reason, "message": fmt.Sprintf("%.1000s", e.Message),
		"source":         tree.Tree{"component": component, "host": host},
		"firstTimestamp": now, "lastTimestamp": now, "count": 1,
	}
}
