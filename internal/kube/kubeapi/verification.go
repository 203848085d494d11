package kubeapi

import (
	"context"
	"net/http"
	"strconv"

	"nodeagent/internal/plan"
	"nodeagent/internal/text/tree"
)

// VerificationPath is that of the ConfigMap which says whether the API servers verify kubelets.
const VerificationPath = SystemMaps + "/" + plan.VerificationName

// KubeletVerification returns what that says, or nil if the cluster has none for this client to read.
func (c *Client) KubeletVerification(ctx context.Context) (*plan.KubeletVerification, error) {
	var record struct {
		Data struct{ Verified, WaitingFor string }
	}
	switch err := c.Get(ctx, VerificationPath, &record); {
	case Code(err) == http.StatusNotFound || Code(err) == http.StatusForbidden:
		return nil, nil
	case err != nil:
		return nil, err
	}
	return &plan.KubeletVerification{On: record.Data.Verified == "true", WaitingFor: record.Data.WaitingFor}, nil
}

// SetKubeletVerification writes it.
func (c *Client) SetKubeletVerification(ctx context.Context, v plan.KubeletVerification) error {
	return c.Apply(ctx, VerificationPath, tree.Tree{
		"apiVersion": "v1", "kind": "ConfigMap", "metadata": tree.Tree{"name": plan.VerificationName},
		"data": tree.Tree{"verified": strconv.FormatBool(v.On), "waitingFor": v.WaitingFor},
	})
}
