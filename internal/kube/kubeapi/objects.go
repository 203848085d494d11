package kubeapi

import (
	"context"
	"encoding/json"
	"net/url"
	"slices"
	"time"

	"nodeagent/internal/config/kube"
	"nodeagent/internal/plan"
)

// Meta is an object's metadata.
type Meta struct {
	Name, Namespace, UID                 string
	ResourceVersion                      string
	CreationTimestamp, DeletionTimestamp time.Time
	Labels, Annotations                  map[string]string
	OwnerReferences                      []struct{ Kind string }
}

// Condition is one line of an object's status.
type Condition struct {
	Type, Status, Reason, Message string
	LastHeartbeatTime             time.Time
}

// Node is a Node.
type Node struct {
	Metadata Meta
	Spec     struct {
		ProviderID    string
		Unschedulable bool
		Taints        []kube.Taint
		PodCIDRs      []string
	}
	Status struct {
		Conditions      []Condition
		Addresses       []struct{ Type, Address string }
		NodeInfo        struct{ KubeletVersion, MachineID string }
		DaemonEndpoints struct{ KubeletEndpoint struct{ Port int } }
	}
}

// Ready returns the Node's Ready condition.
func (n Node) Ready() Condition {
	if i := slices.IndexFunc(n.Status.Conditions, func(c Condition) bool { return c.Type == "Ready" }); i >= 0 {
		return n.Status.Conditions[i]
	}
	return Condition{Message: "it has reported no status"}
}

// IsMaster goes by a label that no node can give itself.
func (n Node) IsMaster() bool {
	_, labelled := n.Metadata.Labels[kube.ControlPlane]
	return labelled
}

// Dependencies returns what the Node's agent says that it relies on. It is zero if that says nothing.
func (n Node) Dependencies() (r plan.Dependencies) {
	if json.Unmarshal([]byte(n.Metadata.Annotations[plan.DependenciesAnnotation]), &r) != nil {
		return plan.Dependencies{}
	}
	return r
}

// WatchNode tells of a Node now and whenever it changes, for some minutes. One that is not there is zero.
func (c *Client) WatchNode(ctx context.Context, name string, see func(Node)) error {
	listed := func(nodes []Node) { see(append(nodes, Node{})[0]) }
	return Watch(ctx, c, Nodes, Named(name), listed, func(n Node, deleted bool) {
		if deleted {
			n = Node{}
		}
		see(n)
	})
}

// Nodes is the path of all Nodes.
const Nodes = "/api/v1/nodes"

// NodePath returns the path of a Node.
func NodePath(name string) string { return Nodes + "/" + name }

// Node reads a Node.
func (c *Client) Node(ctx context.Context, name string) (node Node, err error) {
	err = c.Get(ctx, NodePath(name), &node)
	return node, err
}

// List reads a collection.
func List[T any](ctx context.Context, c *Client, path string) ([]T, error) {
	var list struct{ Items []T }
	err := c.Get(ctx, path, &list)
	return list.Items, err
}

// LeaseRenewal returns when a Node's kubelet last renewed its Lease, by the kubelet's clock.
func (c *Client) LeaseRenewal(ctx context.Context, node string) (time.Time, error) {
	var lease struct{ Spec struct{ RenewTime time.Time } }
	err := c.Get(ctx, "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/"+node, &lease)
	return lease.Spec.RenewTime, err
}

// Version returns the API server's version.
func (c *Client) Version(ctx context.Context) (kube.Version, error) {
	var info struct{ GitVersion string }
	if err := c.Get(ctx, "/version", &info); err != nil {
		return kube.Version{}, err
	}
	return kube.ParseVersion(info.GitVersion)
}

// AnyNode reports whether a Node has any of some labels. It asks the server's cache.
func (c *Client) AnyNode(ctx context.Context, labels ...string) (bool, error) {
	for _, label := range labels {
		nodes, err := List[struct{}](ctx, c, Nodes+"?resourceVersion=0&limit=1&labelSelector="+url.QueryEscape(label))
		if err != nil || len(nodes) > 0 {
			return len(nodes) > 0, err
		}
	}
	return false, nil
}
