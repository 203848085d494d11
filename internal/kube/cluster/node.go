package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"

	"nodeagent/internal/api"
	"nodeagent/internal/config/kube"
	"nodeagent/internal/kube/kubeapi"
	"nodeagent/internal/plan"
	"nodeagent/internal/policy"
	"nodeagent/internal/text/tree"
)

func nodeOf(n kubeapi.Node) policy.Node {
	hold, labels := holdOf(n.Metadata), n.Metadata.Labels
	return policy.Node{
		UID: n.Metadata.UID, ProviderID: n.Spec.ProviderID, Ranges: n.Spec.PodCIDRs,
		Cordoned: n.Spec.Unschedulable && !hold.Cordon, Holds: hold.For,
		Slot: labels[api.SlotLabel], Staged: labels[api.StagedLabel] != "", Report: n.Report(),
		Dependencies: n.Dependencies(), Instance: labels[plan.InstanceLabel],
	}
}

// OwnNode returns this host's Node, which is zero if there is none.
func (c *Client) OwnNode(ctx context.Context) (own policy.Node, err error) {
	err = c.with(func(api *kubeapi.Client) error {
		node, err := api.Node(ctx, c.Node.Name)
		own = nodeOf(node)
		return err
	})
	if kubeapi.Code(err) == http.StatusNotFound {
		return policy.Node{}, nil
	}
	return own, err
}

// WatchNode tells of this host's Node now and whenever it changes, for some minutes.
func (c *Client) WatchNode(ctx context.Context, see func(policy.Node)) error {
	return c.with(func(api *kubeapi.Client) error {
		return api.WatchNode(ctx, c.Node.Name, func(n kubeapi.Node) { see(nodeOf(n)) })
	})
}

func (c *Client) patchNode(ctx context.Context, doing string, patch tree.Tree) error {
	err := c.with(func(api *kubeapi.Client) error { return api.Patch(ctx, kubeapi.NodePath(c.Node.Name), patch) })
	if err != nil {
		return fmt.Errorf("%s the Node: %w", doing, err)
	}
	return nil
}

// Relabel gives the Node new labels in place of those that it was last given.
func (c *Client) Relabel(ctx context.Context, old, labels map[string]string) error {
	patch := tree.Tree{}
	for key := range old {
		patch[key] = nil
	}
	for key, value := range labels {
		patch[key] = value
	}
	return c.patchNode(ctx, "labelling", tree.Tree{"metadata": tree.Tree{"labels": patch}})
}

// Cordon keeps new pods off the Node.
func (c *Client) Cordon(ctx context.Context) error {
	return c.patchNode(ctx, "cordoning", tree.Tree{"spec": tree.Tree{"unschedulable": true}})
}

// DeleteNode removes the Node, which only a master may.
func (c *Client) DeleteNode(ctx context.Context) error {
	return c.with(func(api *kubeapi.Client) error { return api.Delete(ctx, kubeapi.NodePath(c.Node.Name)) })
}

// Declare says on the Node what this host relies on.
func (c *Client) Declare(ctx context.Context, r plan.Dependencies) error {
	text, _ := json.Marshal(r) // strings always encode
	annotations := tree.Tree{plan.DependenciesAnnotation: string(text)}
	return c.patchNode(ctx, "annotating", tree.Tree{"metadata": tree.Tree{"annotations": annotations}})
}

// Nodes returns what those that are not masters have declared.
func (c *Client) Nodes(ctx context.Context) policy.Nodes {
	all := policy.Nodes{NodeDependencies: map[string]plan.Dependencies{}}
	all.Err = c.with(func(api *kubeapi.Client) error {
		nodes, _, err := kubeapi.ListAll[kubeapi.Node](ctx, api, kubeapi.Nodes,
			url.Values{"labelSelector": {"!" + kube.ControlPlane}})
		for _, n := range nodes {
			all.NodeDependencies[n.Metadata.Name] = n.Dependencies()
		}
		return err
	})
	return all
}
