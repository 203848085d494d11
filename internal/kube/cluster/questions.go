package cluster

import (
	"context"
	"crypto/tls"
	"errors"
	"time"

	"nodeagent/internal/config/kube"
	"nodeagent/internal/kube/client"
	"nodeagent/internal/kube/kubeconfig"
	"nodeagent/internal/plan"
	"nodeagent/internal/policy"
)

// Version returns the API server's version, or zero if the server does not answer.
func (c *Client) Version(ctx context.Context) (version kube.Version) {
	if api, err := c.api(); err == nil {
		version, _ = api.Version(ctx)
	}
	return version
}

// VersionFor is Version for the server that a node's plan names. It waits only briefly, as that may not be up yet.
func (c *Client) VersionFor(ctx context.Context, p *plan.Plan) kube.Version {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	login, err := c.planned(p).Load(plan.BootstrapKubeconfig)
	if err != nil {
		return kube.Version{}
	}
	api, err := c.planned(p).New(kubeconfig.Config{Server: login.Server, CAFile: plan.CABundle})
	if err != nil {
		return kube.Version{}
	}
	defer api.Close()
	version, _ := api.Version(ctx)
	return version
}

// TryLogin tries the CA and the kube-proxy token of a node's plan. It asks the API server that is in use, and if that
// does not answer, the one in the plan.
func (c *Client) TryLogin(ctx context.Context, p *plan.Plan) policy.Login {
	inUse, err := c.onHost().Load(plan.BootstrapKubeconfig)
	wanted, _ := c.planned(p).Load(plan.BootstrapKubeconfig) // every node's plan has it
	if err == nil && inUse.Server != wanted.Server {
		if answer := c.tryLogin(ctx, p, inUse.Server); answer.Err == nil {
			return answer
		}
	}
	return c.tryLogin(ctx, p, wanted.Server)
}

func (c *Client) tryLogin(ctx context.Context, p *plan.Plan, server string) policy.Login {
	answer := policy.Login{Server: server}
	proxy, _ := c.planned(p).Load(plan.ProxyKubeconfig) // without kube-proxy there is no token
	api, err := c.planned(p).New(kubeconfig.Config{Server: server, CAFile: plan.CABundle, Token: proxy.Token})
	if err != nil {
		answer.Unverified = err
		return answer
	}
	defer api.Close()
	err = api.CanProxy(ctx)
	switch {
	case errors.As(err, new(*tls.CertificateVerificationError)):
		answer.Unverified = err
	case client.IsDenied(err):
		answer.Refused = err
	default:
		answer.Err = err
	}
	return answer
}
