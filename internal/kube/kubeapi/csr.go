package kubeapi

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net/url"
	"slices"

	"nodeagent/internal/config/kube"
)

// CSRs is the path of the certificate signing requests.
const CSRs = "/apis/certificates.k8s.io/v1/certificatesigningrequests"

// The signers of a kubelet's two certificates.
const (
	ClientSigner  = "kubernetes.io/kube-apiserver-client-kubelet"
	ServingSigner = "kubernetes.io/kubelet-serving"
)

// CSR is a certificate signing request.
type CSR struct {
	Metadata Meta
	Spec     struct {
		Request              []byte
		SignerName, Username string
		Groups               []string
	}
	Status struct {
		Conditions  []Condition
		Certificate []byte
	}
}

// Parse reads the request, as the signer does.
func (r CSR) Parse() (*x509.CertificateRequest, error) { return ParseRequest(r.Spec.Request) }

// ParseRequest reads the first PEM block of a request, which must be signed by the key in it.
func ParseRequest(text []byte) (*x509.CertificateRequest, error) {
	block, _ := pem.Decode(text)
	if block == nil {
		return nil, errors.New("not PEM")
	}
	request, err := x509.ParseCertificateRequest(block.Bytes)
	if err != nil {
		return nil, err
	}
	return request, request.CheckSignature()
}

// Decision returns the last of its conditions that settles it. It is zero while the request is pending.
func (r CSR) Decision() Condition {
	for _, c := range slices.Backward(r.Status.Conditions) {
		if slices.Contains([]string{"Approved", "Denied", "Failed"}, c.Type) {
			return c
		}
	}
	return Condition{}
}

// ServingRequests is the query for the kubelets' requests for serving certificates.
func ServingRequests() url.Values {
	return url.Values{"fieldSelector": {"spec.signerName=" + ServingSigner}}
}

// NewestServingRequest returns a node's, which is zero if it has none.
func (c *Client) NewestServingRequest(ctx context.Context, node string) (newest CSR, _ error) {
	all, _, err := ListAll[CSR](ctx, c, CSRs, ServingRequests())
	for _, r := range all {
		if r.Spec.Username == kube.NodeUser+node &&
			!r.Metadata.CreationTimestamp.Before(newest.Metadata.CreationTimestamp) {
			newest = r
		}
	}
	return newest, err
}
