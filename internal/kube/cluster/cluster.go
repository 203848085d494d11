// Package cluster is what the running host asks of its API server, and does there.
package cluster

import (
	"context"
	"net/http"

	"nodeagent/internal/controlplane/addons"
	"nodeagent/internal/kube/kubeapi"
	"nodeagent/internal/plan"
	"nodeagent/internal/state"
)

// Client acts as one host. It logs in when it first needs to, and keeps its connections until Close.
type Client struct {
	Node state.Node
	// Read gives the host's credentials.
	Read kubeapi.Files
	// Transport, if it is set, carries all requests in place of the network.
	Transport http.RoundTripper

	own, joining *kubeapi.Client
	// draining holds the UIDs of the pods that Evict found at its first call.
	draining map[string]bool
}

// Close drops the connections, so that the next call reads the credentials again.
func (c *Client) Close() {
	c.own.Close()
	c.joining.Close()
	c.own, c.joining = nil, nil
}

func (c *Client) api() (client *kubeapi.Client, err error) {
	if c.own == nil {
		c.own, err = c.routed(kubeapi.Own(c.Read, c.Node.Master))
	}
	return c.own, err
}

func (c *Client) routed(api *kubeapi.Client, err error) (*kubeapi.Client, error) {
	if err == nil && c.Transport != nil {
		api.Through(c.Transport)
	}
	return api, err
}

func (c *Client) with(do func(*kubeapi.Client) error) error {
	api, err := c.api()
	if err != nil {
		return err
	}
	return do(api)
}

// CanJoin returns why the node's credentials cannot ask for a certificate, or nil.
func (c *Client) CanJoin(ctx context.Context) (err error) {
	if c.joining == nil {
		c.joining, err = c.routed(kubeapi.Open(c.Read, plan.BootstrapKubeconfig))
	}
	if err != nil {
		return err
	}
	return c.joining.CanJoin(ctx)
}

// ControllersRun returns nil once the controller manager's controllers have
// begun. They all begin together, and one makes this ConfigMap at once.
func (c *Client) ControllersRun(ctx context.Context) error {
	return c.with(func(api *kubeapi.Client) error {
		return api.Get(ctx, "/api/v1/namespaces/default/configmaps/kube-root-ca.crt", nil)
	})
}

// Keep makes the agent's objects in the cluster be exactly these.
func (c *Client) Keep(ctx context.Context, objects []plan.Object) error {
	return c.with(func(api *kubeapi.Client) error { return api.Keep(ctx, objects) })
}

// Lingers reports whether an object that has left the add-ons' manifests is still to be reported.
func (c *Client) Lingers(ctx context.Context, path string) (lingers bool, err error) {
	err = c.with(func(api *kubeapi.Client) error {
		lingers, err = addons.Lingers(ctx, api, path)
		return err
	})
	return lingers, err
}

// ApplyAddons tries once each manifest that is left. Its error is one for await.Wait.
func (c *Client) ApplyAddons(ctx context.Context, queue *addons.Queue) error {
	return c.with(func(api *kubeapi.Client) error { return queue.Apply(ctx, api) })
}
