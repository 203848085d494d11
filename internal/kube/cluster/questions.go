package cluster

import (
	"context"
	"crypto/tls"
	"errors"
	"net/http"
	"time"

	"nodeagent/internal/config/kube"
	"nodeagent/internal/kube/kubeapi"
	"nodeagent/internal/kube/kubeconfig"
	"nodeagent/internal/plan"
	"nodeagent/internal/policy"
)

// Version returns the API server's version, or zero if it does not say.
func (c *Client) Version(ctx context.Context) (version kube.Version) {
	_ = c.with(func(api *kubeapi.Client) (err error) {
		version, err = api.Version(ctx)
		return err
	})
	return version
}

// VersionFor is Version for the server that a node's plan names. It asks briefly, as that may not be up yet.
func (c *Client) VersionFor(ctx context.Context, p *plan.Plan) kube.Version {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	login, _ := kubeapi.Load(kubeapi.Planned(p), plan.BootstrapKubeconfig) // every node's plan has it
	api, err := c.routed(kubeapi.New(kubeapi.Planned(p), kubeconfig.Config{Server: login.Server, CAFile: plan.CABundle}))
	if err != nil {
		return kube.Version{}
	}
	defer api.Close()
	version, _ := api.Version(ctx)
	return version
}

// Drain says how far the Node has been drained.
func (c *Client) Drain(ctx context.Context) (d policy.Drain) {
	d.Err = c.with(func(api *kubeapi.Client) error {
		var node markedNode
		if err := api.Get(ctx, kubeapi.NodePath(c.Node.Name), &node); err != nil {
			d.Absent = kubeapi.Code(err) == http.StatusNotFound
			return err
		}
		d.Kubelet, _ = kube.ParseVersion(node.Status.NodeInfo.KubeletVersion) // zero until it has reported
		d.Cordoned = node.Spec.Unschedulable
		pods, err := api.Undrained(ctx, c.Node.Name)
		for _, pod := range pods {
			if !d.Cordoned || !pod.CameAfter(node.cordonedAt()) {
				d.Pods = append(d.Pods, pod.Name())
			}
		}
		return err
	})
	return d
}

// TryLogin tries the CA and the kube-proxy token of a node's plan on the API server in use, or else on the plan's.
func (c *Client) TryLogin(ctx context.Context, p *plan.Plan) policy.Login {
	inUse, err := kubeapi.Load(c.Read, plan.BootstrapKubeconfig)
	wanted, _ := kubeapi.Load(kubeapi.Planned(p), plan.BootstrapKubeconfig) // every node's plan has it
	if err == nil && inUse.Server != wanted.Server {
		if answer := c.tryLogin(ctx, p, inUse.Server); answer.Err == nil {
			return answer
		}
	}
	return c.tryLogin(ctx, p, wanted.Server)
}

func (c *Client) tryLogin(ctx context.Context, p *plan.Plan, server string) policy.Login {
	answer := policy.Login{Server: server}
	proxy, _ := kubeapi.Load(kubeapi.Planned(p), plan.ProxyKubeconfig) // without kube-proxy there is no token
	api, err := c.routed(kubeapi.New(kubeapi.Planned(p),
		kubeconfig.Config{Server: server, CAFile: plan.CABundle, Token: proxy.Token}))
	if err != nil {
		answer.Unverified = err
		return answer
	}
	defer api.Close()
	err = api.CanProxy(ctx)
	switch {
	case errors.As(err, new(*tls.CertificateVerificationError)):
		answer.Unverified = err
	case kubeapi.IsDenied(err):
		answer.Refused = err
	default:
		answer.Err = err
	}
	return answer
}
