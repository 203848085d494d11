package fakehost

import (
	"context"
	"fmt"
	"strings"
	"time"

	"nodeagent/internal/plan"
	"nodeagent/internal/policy"
	"nodeagent/internal/render/node"
)

// register does what a kubelet does once after each start, when it can: it registers,
// and tells the runtime its range, which takes that only if it has no network yet.
func (h *Host) register() {
	kubelet := h.unit(plan.Kubelet)
	if kubelet.registered || !kubelet.well() {
		return
	}
	d, err := h.connect()
	certified := h.Root.Exists(plan.KubeletClientCert)
	if err != nil || (h.joinsByIdentity() && !certified) {
		return
	}
	kubelet.registered = true
	if !h.isMaster() && !certified {
		h.must(h.Root.WriteFile(plan.KubeletClientCert, nil, 0o600))
	}
	allocated := strings.Contains(h.unit(plan.Containerd).inputs, "PodCIDRRanges")
	if d.Nodes[h.Name].UID == "" {
		own := h.newNode()
		if allocated {
			own.Ranges = []string{d.freeRange(&h.cluster.lastRange)}
		}
		d.Nodes[h.Name] = own
		delete(h.cluster.Labels, h.Name)
		h.cluster.commit(d)
	}
	if ranges := d.Nodes[h.Name].Ranges; allocated && len(ranges) > 0 {
		if !h.Root.Exists(plan.AllocatedNetwork) {
			const network = `{"plugins": [{"ipam": {"ranges": [[{"subnet": %q}]], "dataDir": %q}}]}`
			h.must(h.Root.WriteFile(plan.AllocatedNetwork, fmt.Appendf(nil, network, ranges[0], plan.LeaseDir), 0o600))
		}
		h.must(h.Root.WriteFile(plan.BridgeDevice, nil, 0o600))
	}
}

// freeRange goes round a small pool, so that a range which is given up soon goes to another node.
func (d *Data) freeRange(last *int) string {
	for {
		*last = (*last + 1) % 8
		free := fmt.Sprintf("10.244.%d.0/24", *last)
		if !strings.Contains(fmt.Sprint(d.Nodes), free) {
			return free
		}
	}
}

// PodRanges returns those that the host's pods have their addresses from.
func (h *Host) PodRanges() []string {
	defer h.lock()()
	return node.RangesIn([]byte(h.read(plan.AllocatedNetwork)))
}

// announce wakes the watches.
func (c *Cluster) announce() {
	close(c.news)
	c.news = make(chan struct{})
}

func (c client) OwnNode(ctx context.Context) (own policy.Node, err error) {
	err = c.request(ctx, func(d *Data) error {
		own = d.Nodes[c.Name]
		return nil
	})
	return own, err
}

func (c client) WatchNode(ctx context.Context, see func(policy.Node)) error {
	for end := time.After(10 * time.Minute); ; {
		unlock := c.lock()
		news := c.cluster.news
		unlock()
		own, err := c.OwnNode(ctx)
		if err != nil {
			return err
		}
		see(own)
		select {
		case <-news:
		case <-ctx.Done():
		case <-end:
			return nil
		}
	}
}

func (c client) alterNode(ctx context.Context, alter func(*policy.Node)) error {
	return c.request(ctx, func(d *Data) error {
		own := d.Nodes[c.Name]
		if own.UID == "" {
			return errNoNode
		}
		alter(&own)
		d.Nodes[c.Name] = own
		c.cluster.commit(d)
		return nil
	})
}

func (c client) Cordon(ctx context.Context) error {
	return c.alterNode(ctx, func(n *policy.Node) { n.Cordoned = true })
}

func (c client) DeleteNode(ctx context.Context) error {
	return c.request(ctx, func(d *Data) error {
		delete(d.Nodes, c.Name)
		c.cluster.commit(d)
		return nil
	})
}

func (c client) Declare(ctx context.Context, r plan.Dependencies) error {
	return c.alterNode(ctx, func(n *policy.Node) { n.Dependencies = r })
}

func (c client) Nodes(ctx context.Context) policy.Nodes {
	all := policy.Nodes{NodeDependencies: map[string]plan.Dependencies{}}
	all.Err = c.request(ctx, func(d *Data) error {
		for name, n := range d.Nodes {
			if h := c.cluster.byName(name + domain); h == nil || !h.isMaster() {
				all.NodeDependencies[name] = n.Dependencies
			}
		}
		return nil
	})
	return all
}
