package bootstrap

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"

	"nodeagent/internal/kube/kubeapi"
	"nodeagent/internal/kube/kubeconfig"
	"nodeagent/internal/metadata"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/plan"
)

// Why a node is not let in.
var (
	// ErrRefused is the controller's no.
	ErrRefused = errors.New("the master refuses this VM")
	// ErrClosed says that no controller is ready to be asked.
	ErrClosed = errors.New("the masters' controller does not answer")
)

// Ask makes one attempt, as the node of a plan on the instance of a snapshot.
func Ask(ctx context.Context, p *plan.Plan, on cloud.Input, r Request) (answer Answer, _ error) {
	host, _, _ := net.SplitHostPort(p.Node.Dependencies.Server) // the agent has joined the two
	address := net.JoinHostPort(host, plan.JoinPort)
	api, err := kubeapi.New(kubeapi.Planned(p), kubeconfig.Config{Server: "https://" + address, CAFile: plan.CABundle})
	if err != nil {
		return answer, err
	}
	defer api.Close() // so that a balancer may pick another master next time
	// Attestation is made only once there is someone to give it to.
	switch err := api.Get(ctx, "/readyz", nil); {
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return answer, fmt.Errorf("%w at %s as this cluster's; check CA_CERT and KUBERNETES_MASTER_NAME: %w",
			ErrClosed, address, err)
	case err != nil:
		return answer, fmt.Errorf("%w at %s; they need NODE_IDENTITIES, and any balancer and firewall that port: %w",
			ErrClosed, address, err)
	}
	r.Name, r.Authorities = p.Node.Name, p.Node.Dependencies.Trusted
	envelope, err := seal(ctx, on, r)
	if err != nil {
		return answer, fmt.Errorf("asking metadata for evidence of who this VM is: %w", err)
	}
	err = api.Post(ctx, Path, envelope, &answer)
	switch status, _ := errors.AsType[*kubeapi.StatusError](err); {
	case err == nil:
		return answer, nil
	case status == nil:
		return answer, fmt.Errorf("asking %s: %w", address, err)
	case status.Code == http.StatusForbidden:
		return answer, fmt.Errorf("%w: %s", ErrRefused, status.Message)
	default:
		return answer, fmt.Errorf("the master cannot admit this VM yet: %s", status.Message)
	}
}

func seal(ctx context.Context, on cloud.Input, r Request) (e Envelope, _ error) {
	witness, err := metadata.OpenAttestor(on.Cloud, on.Endpoint)
	if err != nil {
		return e, err
	}
	defer witness.Close()
	e.Request, _ = json.Marshal(r) // nothing in it can fail to encode
	e.Attestation, err = witness.Attestation(ctx, e.Binding())
	return e, err
}
