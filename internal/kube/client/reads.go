package client

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/tools/pager"

	"nodeagent/internal/config/kube"
	"nodeagent/internal/plan"
)

// PageSize is how many objects one request lists.
const PageSize = 250

// Named selects the one object with a name.
func Named(name string) metav1.ListOptions {
	return metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector(metav1.ObjectNameField, name).String()}
}

// Each lists a collection in pages, so that a large cluster's objects are never all in memory.
// T is a pointer to the list's item type.
func Each[T, L runtime.Object](
	ctx context.Context, list func(context.Context, metav1.ListOptions) (L, error), options metav1.ListOptions,
	visit func(T),
) error {
	pages := pager.New(func(ctx context.Context, page metav1.ListOptions) (runtime.Object, error) {
		return list(ctx, page)
	})
	pages.PageSize, pages.PageBufferSize = PageSize, 0
	return Explain(pages.EachListItem(ctx, options, func(object runtime.Object) error {
		item, ok := object.(T)
		if !ok {
			return fmt.Errorf("the list has an unexpected %T", object)
		}
		visit(item)
		return nil
	}))
}

// Version returns the API server's version.
func (c *Client) Version(ctx context.Context) (kube.Version, error) {
	body, err := c.Core.RESTClient().Get().AbsPath("/version").DoRaw(ctx)
	if err != nil {
		return kube.Version{}, Explain(err)
	}
	var info version.Info
	if err := json.Unmarshal(body, &info); err != nil {
		return kube.Version{}, fmt.Errorf("reading the API server's version: %w", err)
	}
	return kube.ParseVersion(info.GitVersion)
}

// Node reads a Node.
func (c *Client) Node(ctx context.Context, name string) (*corev1.Node, error) {
	node, err := c.Core.Nodes().Get(ctx, name, metav1.GetOptions{})
	return node, Explain(err)
}

// AnyNode reports whether a Node has any of the labels. The server answers from its cache.
func (c *Client) AnyNode(ctx context.Context, labels ...string) (bool, error) {
	for _, label := range labels {
		nodes, err := c.Core.Nodes().List(ctx, metav1.ListOptions{ResourceVersion: "0", Limit: 1, LabelSelector: label})
		if err != nil {
			return false, Explain(err)
		}
		if len(nodes.Items) > 0 {
			return true, nil
		}
	}
	return false, nil
}

// ReadConfigMap returns a ConfigMap. If there is none, it returns an empty one with that name and no resourceVersion.
func (c *Client) ReadConfigMap(ctx context.Context, namespace, name string) (*corev1.ConfigMap, error) {
	m, err := c.Core.ConfigMaps(namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}, nil
	}
	return m, Explain(err)
}

// WriteConfigMap stores what ReadConfigMap returned. If another client wrote it first, the error is a LostRace.
func (c *Client) WriteConfigMap(ctx context.Context, m *corev1.ConfigMap) (err error) {
	if m.ResourceVersion == "" {
		_, err = c.Core.ConfigMaps(m.Namespace).Create(ctx, m, metav1.CreateOptions{})
	} else {
		_, err = c.Core.ConfigMaps(m.Namespace).Update(ctx, m, metav1.UpdateOptions{})
	}
	return Explain(err)
}

// LostRace reports whether a write failed because another client changed or created the object first.
func LostRace(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }

// KubeletVerification returns whether the API servers verify kubelets' certificates.
// It is nil if the cluster has no such record that this client may read.
func (c *Client) KubeletVerification(ctx context.Context) (*plan.KubeletVerification, error) {
	m, err := c.Core.ConfigMaps(metav1.NamespaceSystem).Get(ctx, plan.VerificationName, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err) || apierrors.IsForbidden(err):
		return nil, nil
	case err != nil:
		return nil, Explain(err)
	}
	return &plan.KubeletVerification{On: m.Data["verified"] == "true", WaitingFor: m.Data["waitingFor"]}, nil
}

// CSR is a certificate signing request.
type CSR = certificatesv1.CertificateSigningRequest

// NewestServingRequest returns a kubelet's latest request for a serving certificate. It is empty if there is none.
func (c *Client) NewestServingRequest(ctx context.Context, node string) (*CSR, error) {
	newest := &CSR{}
	serving := metav1.ListOptions{FieldSelector: "spec.signerName=" + certificatesv1.KubeletServingSignerName}
	err := Each(ctx, c.Certificates.CertificateSigningRequests().List, serving, func(r *CSR) {
		if r.Spec.Username == kube.NodeUser+node && !r.CreationTimestamp.Before(&newest.CreationTimestamp) {
			newest = r
		}
	})
	return newest, err
}

// Decision returns the last condition that approves, denies or fails a request. It is zero while that is pending.
func Decision(r *CSR) certificatesv1.CertificateSigningRequestCondition {
	for _, c := range slices.Backward(r.Status.Conditions) {
		switch c.Type {
		case certificatesv1.CertificateApproved, certificatesv1.CertificateDenied, certificatesv1.CertificateFailed:
			return c
		}
	}
	return certificatesv1.CertificateSigningRequestCondition{}
}
