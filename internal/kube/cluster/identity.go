package cluster

import (
	"context"

	"nodeagent/internal/kube/bootstrap"
	"nodeagent/internal/kube/kubeapi"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/plan"
)

// Join asks to be admitted, and returns the certificate in PEM.
func (*Client) Join(ctx context.Context, p *plan.Plan, on cloud.Input, r bootstrap.Request) ([]byte, error) {
	answer, err := bootstrap.Ask(ctx, p, on, r)
	return answer.Certificate, err
}

// KubeletVerification says whether the masters verify kubelets. It is nil unless they sign serving certificates.
func (c *Client) KubeletVerification(ctx context.Context) (v *plan.KubeletVerification, err error) {
	err = c.with(func(api *kubeapi.Client) error {
		v, err = api.KubeletVerification(ctx)
		return err
	})
	return v, err
}

// SetKubeletVerification records that, or with nil removes the record.
func (c *Client) SetKubeletVerification(ctx context.Context, v *plan.KubeletVerification) error {
	return c.with(func(api *kubeapi.Client) error {
		if v == nil {
			return api.Delete(ctx, kubeapi.VerificationPath)
		}
		return api.SetKubeletVerification(ctx, *v)
	})
}
