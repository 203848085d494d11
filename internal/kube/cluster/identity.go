package cluster

import (
	"context"

	"nodeagent/internal/kube/bootstrap"
	"nodeagent/internal/kube/kubeapi"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/plan"
)

// Join asks to be admitted, and returns the certificate in PEM.
func (*Client) Join(ctx context.Context, p *plan.Plan, on cloud.Snapshot, r bootstrap.Request) ([]byte, error) {
	answer, err := bootstrap.Ask(ctx, p, on, r)
	return answer.Certificate, err
}

// Verification says whether the masters verify kubelets. It is nil unless they sign serving certificates.
func (c *Client) Verification(ctx context.Context) (v *plan.Verification, err error) {
	err = c.with(func(api *kubeapi.Client) error {
		v, err = api.Verification(ctx)
		return err
	})
	return v, err
}

// SetVerification records that, or with nil removes the record.
func (c *Client) SetVerification(ctx context.Context, v *plan.Verification) error {
	return c.with(func(api *kubeapi.Client) error {
		if v == nil {
			return api.Delete(ctx, kubeapi.VerificationPath)
		}
		return api.SetVerification(ctx, *v)
	})
}
