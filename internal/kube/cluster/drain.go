package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"reflect"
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
	Metadata struct {
		kubeapi.Meta
		ManagedFields []struct {
			Manager  string
			FieldsV1 struct {
				Spec map[string]any `json:"f:spec"`
			}
		}
	}
	Spec struct{ Unschedulable bool }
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
func (c *Client) Evict(ctx context.Context, by time.Time) error {
	return c.with(func(api *kubeapi.Client) error {
		pods, err := api.Undrained(ctx, c.Node.Name)
		if err != nil || len(pods) == 0 {
			return err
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
