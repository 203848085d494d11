package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"nodeagent/internal/api"
	"nodeagent/internal/kube/bootstrap"
	"nodeagent/internal/kube/kubeapi"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/plan"
	"nodeagent/internal/rollout"
	"nodeagent/internal/text/tree"
)

// ReportStatus puts the host's report on its Node, for programs and for people, in place of the one that was there.
// staged says that the host takes turns.
func (c *Client) ReportStatus(ctx context.Context, was, r api.Report, staged bool) error {
	text, _ := json.Marshal(r) // nothing in it can fail to encode
	var label any
	if staged {
		label = "true"
	}
	return c.with(func(server *kubeapi.Client) error {
		return server.PatchLists(ctx, kubeapi.NodePath(c.Node.Name)+"/status", tree.Tree{
			"metadata": tree.Tree{
				"annotations": tree.Tree{api.ReportAnnotation: string(text)},
				"labels":      tree.Tree{api.StagedLabel: label},
			},
			"status": tree.Tree{"conditions": []any{conditionOf(was, r)}},
		})
	})
}

// conditionOf returns a patch, which leaves the time of the last transition alone unless this is one.
func conditionOf(was, r api.Report) tree.Tree {
	now := time.Now().UTC().Format(time.RFC3339)
	condition := tree.Tree{
		"type": api.ConditionType, "status": "False", "reason": r.State, "message": r.Text(),
		"lastHeartbeatTime": now,
	}
	if r.Well() {
		condition["status"] = "True"
	}
	if was.State == "" || was.Well() != r.Well() {
		condition["lastTransitionTime"] = now
	}
	return condition
}

// RecordEvent makes an Event about the host's Node. One that a quota or a policy refuses is given up.
func (c *Client) RecordEvent(ctx context.Context, e api.Event) error {
	name := fmt.Sprintf("%.200s-%x", c.Node.Name, time.Now().UnixNano())
	return c.with(func(server *kubeapi.Client) error {
		err := server.Post(ctx, kubeapi.Events, kubeapi.NodeEvent(name, c.Node.Name, kubeapi.Agent, c.Node.Name, e), nil)
		switch kubeapi.Code(err) {
		case http.StatusBadRequest, http.StatusForbidden, http.StatusUnprocessableEntity:
			return nil
		}
		return err
	})
}

// Controls returns what people have asked of the rollouts, which only a master may read.
func (c *Client) Controls(ctx context.Context) (controls api.Controls, err error) {
	err = c.with(func(server *kubeapi.Client) error {
		controls, err = server.Controls(ctx)
		return err
	})
	return controls, err
}

// AnyStaged reports whether any node takes turns.
func (c *Client) AnyStaged(ctx context.Context) (staged bool, err error) {
	err = c.with(func(server *kubeapi.Client) error {
		staged, err = server.AnyNode(ctx, api.StagedLabel)
		return err
	})
	return staged, err
}

// PoolOf returns the record of the pool of a node that has yet to join, as its plan has it do. It may be nil.
func (c *Client) PoolOf(ctx context.Context, p *plan.Plan, on cloud.Input) (*rollout.Pool, error) {
	if p.Node.Dependencies.Identity {
		answer, err := bootstrap.Ask(ctx, p, on, bootstrap.Request{DryRun: true, Pool: p.Node.Fleet.Pool})
		return answer.Pool, err
	}
	server, err := c.routed(kubeapi.Open(kubeapi.Planned(p), plan.BootstrapKubeconfig))
	if err != nil {
		return nil, err
	}
	defer server.Close()
	record, err := server.Pool(ctx, p.Node.Fleet.Pool)
	return record.Pool, err
}
