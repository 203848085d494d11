package fakehost

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"nodeagent/internal/kube/bootstrap"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/pki"
	"nodeagent/internal/plan"
	"nodeagent/internal/rollout"
)

// CertificateLife is that of the certificate which a node gets by identity. No kubelet here renews one.
const CertificateLife = 24 * time.Hour

// Join stands for the masters' join service.
func (c client) Join(ctx context.Context, _ *plan.Plan, _ cloud.Input, r bootstrap.Request) ([]byte, error) {
	h := c.process
	defer h.lock()()
	h.sync()
	e, err := h.connect()
	if err := cmp.Or(h.ended(ctx), err, h.cluster.NotAdmitted); err != nil || r.DryRun {
		return nil, err
	}
	h.cluster.Joins++
	h.instance = "i-" + h.Name
	e.data.EditNode("nodeagent-controller", h.Name,
		func(n *corev1.Node) { metav1.SetMetaDataLabel(&n.ObjectMeta, plan.InstanceLabel, h.instance) })
	if r.CSR == nil {
		return nil, nil
	}
	return sign(r.CSR, h.cluster.date())
}

// PoolOf asks the join service, which stores no pools here, if the node joins by identity.
func (c client) PoolOf(ctx context.Context, p *plan.Plan, on cloud.Input) (*rollout.Pool, error) {
	if !p.Node.Dependencies.Identity {
		return c.Client.PoolOf(ctx, p, on)
	}
	_, err := c.Join(ctx, p, on, bootstrap.Request{DryRun: true})
	return nil, err
}

func sign(text []byte, now time.Time) ([]byte, error) {
	block, _ := pem.Decode(text)
	if block == nil {
		return nil, errors.New("the certificate request is not PEM")
	}
	request, err := x509.ParseCertificateRequest(block.Bytes)
	if err != nil {
		return nil, err
	}
	ca, err := pki.NewCA("the signer", now)
	if err != nil {
		return nil, err
	}
	leaf := &x509.Certificate{Subject: request.Subject, NotBefore: now, NotAfter: now.Add(CertificateLife)}
	der, err := x509.CreateCertificate(rand.Reader, leaf, ca.Cert, request.PublicKey, ca.Key.Signer)
	return pki.Certs{{Raw: der}}.PEM(), err
}

// joinsByIdentity reports whether the running kubelet has nothing to join with by itself.
func (h *Host) joinsByIdentity() bool {
	return strings.Contains(h.unit(plan.Kubelet).inputs, " rejoin\n")
}
