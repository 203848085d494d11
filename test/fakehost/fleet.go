package fakehost

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"nodeagent/internal/api"
	"nodeagent/internal/await"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/plan"
	"nodeagent/internal/policy"
	"nodeagent/internal/rollout"
)

// Fleet is what the API servers hold of rollouts and drains.
type Fleet struct {
	Controls api.Controls
	// Pools are the controller's records.
	Pools map[string]*rollout.Pool
	// Free are the hosts whose last turn was given while they were down.
	Free map[string]bool
	// Budgeted are the hosts with a pod that may not be evicted.
	Budgeted map[string]bool
	// Events are each host's, and Reports counts the writes of all.
	Events  map[string][]api.Event
	Reports int
	// NoEvents has a webhook for Events be down.
	NoEvents bool

	givesTurns bool
}

// GiveTurns stands for the masters' controller, until ctx ends. It runs the real rules.
func (c *Cluster) GiveTurns(ctx context.Context) {
	for await.Sleep(ctx, time.Second) {
		c.WithData(func(d *Data, _ []Key) {
			masters := c.masters()
			leads := func(h *Host) bool { return h.serves() && h.unit(plan.ControllerUnit).running() }
			if len(masters) > 0 && !slices.ContainsFunc(masters, leads) {
				c.changeLeader()
				return
			}
			c.round(d)
		})
	}
}

// changeLeader forgets what is not stored.
func (c *Cluster) changeLeader() {
	stored, _ := json.Marshal(c.Pools)
	c.Pools = nil
	_ = json.Unmarshal(stored, &c.Pools)
}

func (c *Cluster) round(d *Data) {
	c.givesTurns = true
	groups := rollout.ByPool(c.members(d), c.Pools)
	for name := range groups {
		if c.Pools[name] == nil && name != api.MastersPool && name != rollout.Silent {
			c.Pools[name] = &rollout.Pool{}
		}
	}
	labels := map[string]string{}
	for name, p := range c.Pools {
		p.Advance(rollout.Round{
			Now: time.Now(), Members: groups[name], Masters: groups[api.MastersPool],
			Paused: c.Controls.Paused(name), Retried: c.Controls.Retried(name),
		})
		for node, turn := range p.Slots {
			labels[node], c.Free[node] = p.Label(node), turn.Free
		}
	}
	for name, n := range d.Nodes {
		n.Slot = labels[name]
		d.Nodes[name] = n
	}
}

// silence is how long a Node stays Ready without its kubelet.
const silence = 50 * time.Second

func (c *Cluster) members(d *Data) (all []rollout.Member) {
	for _, h := range c.hosts {
		if _, err := h.connect(); err == nil && h.unit(plan.Kubelet).well() {
			h.heard = time.Now()
			h.minor, _ = parseVersion(h.unit(plan.Kubelet).program)
		}
		if n := d.Nodes[h.Name]; n.UID != "" {
			all = append(all, rollout.Member{
				Name: h.Name, Master: h.isMaster(), Ready: time.Since(h.heard) < silence, Minor: h.minor.Minor,
				Slot: n.Slot, Report: n.Report,
			})
		}
	}
	return all
}

// Summary returns what fleet status would show, which is zero if nothing is served.
func (c *Cluster) Summary() (s rollout.Summary) {
	c.WithData(func(d *Data, _ []Key) { s = rollout.Summarise(c.members(d), c.Pools, c.Controls) })
	return s
}

func (c client) Controls(ctx context.Context) (controls api.Controls, err error) {
	err = c.request(ctx, func(*Data) error {
		controls = maps.Clone(c.cluster.Controls)
		return nil
	})
	return controls, err
}

func (c client) AnyStaged(ctx context.Context) (staged bool, err error) {
	err = c.request(ctx, func(d *Data) error {
		for _, n := range d.Nodes {
			staged = staged || n.Staged
		}
		return nil
	})
	return staged, err
}

// PoolOf answers as to a token: with a blank record, even beside an error, and only where turns are given.
func (c client) PoolOf(ctx context.Context, p *plan.Plan, _ cloud.Input) (*rollout.Pool, error) {
	pool := &rollout.Pool{}
	err := c.request(ctx, func(*Data) error {
		if !c.cluster.givesTurns {
			return errors.New("403 Forbidden")
		}
		stored, _ := json.Marshal(c.cluster.Pools[p.Node.Fleet.Pool])
		return json.Unmarshal(stored, pool)
	})
	return pool, err
}

func (c client) ReportStatus(ctx context.Context, _, r api.Report, staged bool) error {
	return c.alterNode(ctx, func(n *policy.Node) {
		n.Report, n.Staged = r, staged
		c.cluster.Reports++
	})
}

func (c client) RecordEvent(ctx context.Context, e api.Event) error {
	return c.request(ctx, func(*Data) error {
		if c.cluster.NoEvents {
			return errors.New("failed calling webhook")
		}
		c.cluster.Events[c.Name] = append(c.cluster.Events[c.Name], e)
		return nil
	})
}

func (c client) Mark(ctx context.Context, change func(policy.Marks) policy.Marks) error {
	return c.request(ctx, func(d *Data) error {
		own := d.Nodes[c.Name]
		cordoned := own.Cordoned || len(own.Holds) > 0
		m := change(policy.Marks{
			Cordoned: cordoned, Hold: policy.Hold{For: own.Holds, Cordon: cordoned && !own.Cordoned},
		})
		if own.UID != "" && !slices.Equal(own.Holds, m.Hold.For) {
			own.Cordoned, own.Holds = m.Cordoned && !m.Hold.Cordon, m.Hold.For
			d.Nodes[c.Name] = own
			c.evicted = c.evicted && len(own.Holds) > 0
			c.cluster.commit(d)
		}
		return nil
	})
}

// Evict takes two calls, as a pod does not end at once.
func (c client) Evict(ctx context.Context, _ time.Time) error {
	return c.request(ctx, func(*Data) error {
		switch {
		case c.cluster.Budgeted[c.Name]:
			return errors.New("its disruption budget keeps the pod default/web")
		case !c.evicted:
			c.evicted = true
			c.note("evict")
			return errors.New("the pod default/web has yet to end")
		}
		return nil
	})
}

// Announce replaces the cloud's notices.
func (h *Host) Announce(notices ...cloud.Interruption) {
	defer h.lock()()
	h.notices = notices
}

type noticer struct{ process }

func (n noticer) standing() []cloud.Interruption {
	defer n.lock()()
	return n.notices
}

func (n noticer) WatchInterruptions(ctx context.Context, see func([]cloud.Interruption), _ func(error)) {
	told := n.standing()
	for see(told); await.Sleep(ctx, time.Second); {
		if now := n.standing(); !slices.Equal(now, told) {
			told = now
			see(now)
		}
	}
}

func (n noticer) Warm(context.Context) (bool, error) {
	return slices.ContainsFunc(n.standing(), func(n cloud.Interruption) bool { return strings.Contains(n.Text, "warm") }), nil
}

func (n noticer) CompleteLifecycleAction(ctx context.Context, _ *http.Client, hook string) error {
	defer n.lock()()
	n.note("complete the hook %s", hook)
	return n.ended(ctx)
}
