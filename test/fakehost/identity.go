package fakehost

import (
	"context"
	"crypto/rand"
	"crypto/x509"
	"strings"
	"time"

	"nodeagent/internal/kube/bootstrap"
	"nodeagent/internal/kube/kubeapi"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/pki"
	"nodeagent/internal/plan"
	"nodeagent/internal/policy"
)

// CertificateLife is that of the certificate which a node gets by identity. No kubelet here renews one.
const CertificateLife = 24 * time.Hour

func (c client) Join(ctx context.Context, _ *plan.Plan, _ cloud.Input, r bootstrap.Request) (cert []byte, _ error) {
	err := c.request(ctx, func(d *Data) (err error) {
		if c.cluster.NotAdmitted != nil || r.DryRun {
			return c.cluster.NotAdmitted
		}
		c.cluster.Joins++
		c.instance = "i-" + c.Name
		if own, registered := d.Nodes[c.Name]; registered {
			own.Instance = c.instance
			d.Nodes[c.Name] = own
			c.cluster.commit(d)
		}
		if r.CSR != nil {
			cert, err = sign(r.CSR, c.cluster.date())
		}
		return err
	})
	return cert, err
}

func sign(text []byte, now time.Time) ([]byte, error) {
	request, err := kubeapi.ParseRequest(text)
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

func (h *Host) newNode() policy.Node {
	return policy.Node{UID: rand.Text(), Instance: h.instance}
}

func (c client) KubeletVerification(ctx context.Context) (v *plan.KubeletVerification, err error) {
	err = c.request(ctx, func(*Data) error {
		if word := c.cluster.KubeletVerification; word != nil {
			v = new(*word)
		}
		return nil
	})
	return v, err
}

func (c client) SetKubeletVerification(ctx context.Context, v *plan.KubeletVerification) error {
	return c.request(ctx, func(*Data) error {
		c.cluster.KubeletVerification = v
		return nil
	})
}
