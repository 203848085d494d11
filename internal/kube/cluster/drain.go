package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"time"

	"nodeagent/internal/kube/kubeapi"
	"nodeagent/internal/policy"
	"nodeagent/internal/text/tree"
)

const unbalancedLabel = "node.kubernetes.io/exclude-from-external-load-balancers"

func holdOf(meta kubeapi.Meta) (h policy.Hold) {
	if json.Unmarshal([]byte(meta.Annotations[policy.HoldAnnotation]), &h) != nil {
		return policy.Hold{}
	}
	return h
}

// markedNode is a Node with the server's record of who has set which field.
type markedNode struct {
	Metadata kubeapi.ManagedMeta
	Spec     struct {
		Unschedulable bool
		Taints        []struct {
			Key       string
			TimeAdded time.Time
		}
	}
	Status struct {
		NodeInfo struct{ KubeletVersion string }
	}
}

// cordonedAt returns when the Node was cordoned, or zero if it does not say. It takes the earliest record, because
// the taint follows the cordon with a delay, and a client's time moves whenever that client writes to the Node.
func (n markedNode) cordonedAt() time.Time {
	var times []time.Time
	for _, f := range n.Metadata.ManagedFields {
		if f.FieldsV1.Spec["f:unschedulable"] != nil {
			times = append(times, f.Time)
		}
	}
	for _, taint := range n.Spec.Taints {
		if taint.Key == kubeapi.CordonTaint {
			times = append(times, taint.TimeAdded)
		}
	}
	if times = slices.DeleteFunc(times, time.Time.IsZero); len(times) == 0 {
		return time.Time{}
	}
	return slices.MinFunc(times, time.Time.Compare)
}

func (n markedNode) marks() policy.Marks {
	_, unbalanced := n.Metadata.Labels[unbalancedLabel]
	m := policy.Marks{Cordoned: n.Spec.Unschedulable, Unbalanced: unbalanced, Hold: holdOf(n.Metadata.Meta)}
	for _, f := range n.Metadata.ManagedFields { // someone may have lifted the host's cordon, and set their own
		if f.FieldsV1.Spec["f:unschedulable"] != nil && f.Manager != kubeapi.Agent {
			m.Hold.Cordon = false
		}
	}
	return m
}

// Mark alters the Node's cordon, and what goes with it, atomically. It does nothing if there is no Node.
func (c *Client) Mark(ctx context.Context, change func(policy.Marks) policy.Marks) error {
	return c.with(func(api *kubeapi.Client) error {
		for {
			var node markedNode
			err := api.Get(ctx, kubeapi.NodePath(c.Node.Name), &node)
			if err == nil && !node.Spec.Unschedulable { // any pod may have come since the drain listed them
				c.draining = nil
			}
			if was := node.marks(); err == nil && !reflect.DeepEqual(was, change(was)) {
				err = api.Patch(ctx, kubeapi.NodePath(c.Node.Name), marking(node, was, change(was)))
			}
			if code := kubeapi.Code(err); code == http.StatusNotFound {
				return nil
			} else if code != http.StatusConflict {
				return err
			}
		}
	})
}

func marking(node markedNode, was, now policy.Marks) tree.Tree {
	patch := tree.Tree{"metadata": tree.Tree{"resourceVersion": node.Metadata.ResourceVersion}}
	var hold, label any
	if text, _ := json.Marshal(now.Hold); len(now.Hold.For) > 0 { // strings always encode
		hold = string(text)
	}
	tree.Set(patch, hold, "metadata", "annotations", policy.HoldAnnotation)
	if now.Unbalanced {
		label = "true"
	}
	if now.Unbalanced != was.Unbalanced {
		tree.Set(patch, label, "metadata", "labels", unbalancedLabel)
	}
	if now.Cordoned != was.Cordoned {
		tree.Set(patch, now.Cordoned, "spec", "unschedulable")
	}
	return patch
}

// Evict asks once for each pod that a drain must end, within the disruption budgets, and says why
// one is still there. It returns nil once none is. by is when the host ends, or zero.
//
// Like kubectl drain, a Client evicts only the pods that its first call finds. A pod that tolerates the cordon,
// or that has a nodeName, may be replaced on the same node for ever.
func (c *Client) Evict(ctx context.Context, by time.Time) error {
	return c.with(func(api *kubeapi.Client) error {
		pods, err := api.Undrained(ctx, c.Node.Name)
		if err != nil {
			return err
		}
		if c.draining == nil {
			c.draining = map[string]bool{}
			for _, pod := range pods {
				c.draining[pod.Metadata.UID] = true
			}
		}
		pods = slices.DeleteFunc(pods, func(pod kubeapi.Pod) bool { return !c.draining[pod.Metadata.UID] })
		if len(pods) == 0 {
			return nil
		}
		left := fmt.Errorf("the pod %s has yet to end", pods[0].Name())
		for _, pod := range pods {
			if !pod.Metadata.DeletionTimestamp.IsZero() {
				continue
			}
			if err := api.Evict(ctx, pod, by); kubeapi.Code(err) == http.StatusTooManyRequests {
				left = fmt.Errorf("its disruption budget keeps the pod %s", pod.Name())
			} else if err != nil {
				left = fmt.Errorf("evicting the pod %s: %w", pod.Name(), err)
			}
		}
		return left
	})
}
