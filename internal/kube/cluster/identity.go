package cluster

import (
	"context"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"nodeagent/internal/kube/apply"
	"nodeagent/internal/kube/bootstrap"
	"nodeagent/internal/kube/client"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/plan"
	"nodeagent/internal/text/tree"
)

// Join asks the masters' join service to admit this VM, and returns the kubelet's certificate in PEM.
func (c *Client) Join(ctx context.Context, p *plan.Plan, on cloud.Input, r bootstrap.Request) ([]byte, error) {
	answer, err := bootstrap.AskThrough(ctx, c.Transport, p, on, r)
	return answer.Certificate, err
}

// KubeletVerification says whether the masters verify kubelets. It is nil unless they sign serving certificates.
func (c *Client) KubeletVerification(ctx context.Context) (v *plan.KubeletVerification, err error) {
	err = c.with(func(api *client.Client) error {
		v, err = api.KubeletVerification(ctx)
		return err
	})
	return v, err
}

// SetKubeletVerification records whether the masters verify kubelets. With nil, it removes the record.
func (c *Client) SetKubeletVerification(ctx context.Context, v *plan.KubeletVerification) error {
	record := apply.Address{
		Resource:  corev1.SchemeGroupVersion.WithResource("configmaps"),
		Namespace: metav1.NamespaceSystem, Name: plan.VerificationName,
	}
	return c.with(func(api *client.Client) error {
		if v == nil {
			return apply.Delete(ctx, api, record)
		}
		return apply.Object(ctx, api, record, tree.Tree{
			"apiVersion": "v1", "kind": "ConfigMap", "metadata": tree.Tree{"name": record.Name},
			"data": tree.Tree{"verified": strconv.FormatBool(v.On), "waitingFor": v.WaitingFor},
		})
	})
}
