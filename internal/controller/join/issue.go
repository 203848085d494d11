package controller

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"

	"nodeagent/internal/cloud"
	"nodeagent/internal/config/kube"
	"nodeagent/internal/kube/bootstrap"
	"nodeagent/internal/kube/kubeapi"
	"nodeagent/internal/plan"
	"nodeagent/internal/text/tree"
)

// isForNode reports whether a request's subject is a node's, and nothing more.
func isForNode(request *x509.CertificateRequest, name string) bool {
	subject := request.Subject
	return subject.CommonName == kube.NodeUser+name && slices.Equal(subject.Organization, []string{kube.NodeGroup}) &&
		len(subject.Names) == 2 && len(request.EmailAddresses)+len(request.URIs) == 0
}

func checkClientRequest(r bootstrap.Request) error {
	if r.CSR == nil {
		return nil
	}
	request, err := kubeapi.ParseRequest(r.CSR)
	if err != nil || !isForNode(request, r.Name) || len(request.DNSNames)+len(request.IPAddresses) > 0 {
		return cloud.Refuse(cloud.WrongName, "the certificate that is asked for is not that of the node %s", r.Name)
	}
	return nil
}

// issue has the controller manager sign a request, so that the controller never needs the CA's key.
func (c *controller) issue(ctx context.Context, request []byte, why string) ([]byte, error) {
	name := fmt.Sprintf("join-%.16x", sha256.Sum256(request)) // a node that asks again makes no second one
	err := c.api.Post(ctx, kubeapi.CSRs, tree.Tree{
		"metadata": tree.Tree{"name": name},
		"spec": tree.Tree{
			"request": request, "signerName": kubeapi.ClientSigner,
			"usages": []string{"digital signature", "client auth"},
		},
	}, nil)
	if err != nil && kubeapi.Code(err) != http.StatusConflict {
		return nil, fmt.Errorf("asking for the certificate: %w", err)
	}
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	var certificate []byte
	see := func(csr kubeapi.CSR, _ bool) {
		switch decision := csr.Decision(); {
		case csr.Spec.Username != plan.ControllerUser || !bytes.Equal(csr.Spec.Request, request):
			end(errors.New("someone else has made the request " + name))
		case csr.Status.Certificate != nil:
			certificate = csr.Status.Certificate
			end(nil)
		case decision.Type == "":
			if err := c.decide(ctx, csr, "Approved", "Identity", why); err != nil {
				end(err)
			}
		case decision.Type != "Approved":
			end(fmt.Errorf("the request %s is %s: %s", name, decision.Type, decision.Message))
		}
	}
	err = kubeapi.Watch(ctx, c.api, kubeapi.CSRs, kubeapi.Named(name), func(all []kubeapi.CSR) {
		for _, csr := range all {
			see(csr, false)
		}
	}, see)
	switch cause := context.Cause(ctx); {
	case certificate != nil:
		return certificate, nil
	case errors.Is(cause, context.DeadlineExceeded):
		return nil, errors.New("the controller manager has not signed the request " + name)
	default:
		return nil, fmt.Errorf("waiting for the certificate: %w", cmp.Or(errors.Join(cause, err), io.ErrUnexpectedEOF))
	}
}

// decide approves or denies a request, unless that has changed since it was read.
func (c *controller) decide(ctx context.Context, csr kubeapi.CSR, verdict, reason, message string) error {
	condition := tree.Tree{"type": verdict, "status": "True", "reason": reason, "message": message}
	return c.api.Patch(ctx, kubeapi.CSRs+"/"+csr.Metadata.Name+"/approval", tree.Tree{
		"metadata": tree.Tree{"resourceVersion": csr.Metadata.ResourceVersion},
		"status":   tree.Tree{"conditions": []any{condition}},
	})
}
