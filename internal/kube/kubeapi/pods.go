package kubeapi

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"time"

	"nodeagent/internal/text/tree"
)

// Pod is as much of one as a drain needs.
type Pod struct {
	Metadata ManagedMeta
	Spec     struct {
		TerminationGracePeriodSeconds int
		Tolerations                   []Toleration
	}
	Status struct {
		Phase      string
		Conditions []struct {
			Type               string
			LastTransitionTime time.Time
		}
	}
}

// Toleration is as much of one as a drain needs.
type Toleration struct{ Key, Effect string }

// ManagedMeta is metadata with the API server's record of who set which field of the spec, and when.
type ManagedMeta struct {
	Meta
	ManagedFields []ManagedFields
}

// ManagedFields is one client's entry in that record.
type ManagedFields struct {
	Manager  string
	Time     time.Time
	FieldsV1 struct {
		Spec map[string]any `json:"f:spec"`
	}
}

// CordonTaint is the taint that the controller manager puts on a cordoned Node.
const CordonTaint = "node.kubernetes.io/unschedulable"

// CameAfter reports whether the pod came to its node after the node was cordoned. These times are whole seconds.
// For a pod of the same second, or if cordoned is zero, the answer is whether a cordon would have let the pod in.
func (p Pod) CameAfter(cordoned time.Time) bool {
	came := p.Metadata.CreationTimestamp
	for _, c := range p.Status.Conditions {
		if c.Type == "PodScheduled" && c.LastTransitionTime.After(came) {
			came = c.LastTransitionTime
		}
	}
	if !cordoned.IsZero() && !came.Equal(cordoned) {
		return came.After(cordoned)
	}
	tolerates := slices.ContainsFunc(p.Spec.Tolerations, func(t Toleration) bool {
		return (t.Key == CordonTaint || t.Key == "") && (t.Effect == "NoSchedule" || t.Effect == "")
	})
	// The scheduler's binding is not recorded, so a nodeName that is recorded was given when the pod was created.
	return tolerates || slices.ContainsFunc(p.Metadata.ManagedFields,
		func(f ManagedFields) bool { return f.FieldsV1.Spec["f:nodeName"] != nil })
}

// Name has its namespace.
func (p Pod) Name() string { return p.Metadata.Namespace + "/" + p.Metadata.Name }

// Path is its URL path.
func (p Pod) Path() string {
	return "/api/v1/namespaces/" + p.Metadata.Namespace + "/pods/" + p.Metadata.Name
}

// Undrained returns the pods on a node that kubectl drain would evict.
func (c *Client) Undrained(ctx context.Context, node string) ([]Pod, error) {
	pods, err := List[Pod](ctx, c, "/api/v1/pods?fieldSelector="+url.QueryEscape("spec.nodeName="+node))
	return slices.DeleteFunc(pods, func(pod Pod) bool {
		stays := slices.ContainsFunc(pod.Metadata.OwnerReferences,
			func(o struct{ Kind string }) bool { return o.Kind == "DaemonSet" || o.Kind == "Node" })
		return stays || pod.Status.Phase == "Succeeded" || pod.Status.Phase == "Failed"
	}), err
}

// Evict has a pod end, if its disruption budget allows. It gets no longer than until a time, unless that is zero.
func (c *Client) Evict(ctx context.Context, pod Pod, by time.Time) error {
	options := tree.Tree{"preconditions": tree.Tree{"uid": pod.Metadata.UID}}
	if left := int(time.Until(by).Seconds()); !by.IsZero() && left < pod.Spec.TerminationGracePeriodSeconds {
		options["gracePeriodSeconds"] = max(left, 1) // with none it would count as gone while it runs
	}
	err := c.Post(ctx, pod.Path()+"/eviction", tree.Tree{
		"apiVersion": "policy/v1", "kind": "Eviction", "deleteOptions": options,
		"metadata": tree.Tree{"name": pod.Metadata.Name, "namespace": pod.Metadata.Namespace},
	}, nil)
	if Code(err) == http.StatusNotFound {
		return nil
	}
	return err
}
