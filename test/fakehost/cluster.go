package fakehost

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"nodeagent/internal/apply/addons"
	"nodeagent/internal/kube"
	"nodeagent/internal/pki"
	"nodeagent/internal/plan"
	"nodeagent/internal/reconcile"
	"nodeagent/internal/state"
)

// Nowhere is a name that no API server has.
const Nowhere = "nowhere.test"

// Cluster is some hosts, what their API servers hold, and the date.
type Cluster struct {
	mu     sync.Mutex
	hosts  []*Host
	offset time.Duration
	API
}

// API is what the API servers hold, and how they are.
type API struct {
	// Down cuts the nodes off.
	Down bool
	// Version and ProxyToken are those of a cluster that has no master among its hosts.
	Version, ProxyToken string
	Turns               reconcile.Turns
	Objects             []plan.Object
	// Labels are the Nodes', and Drained those that have been drained, by name.
	Labels  map[string]map[string]string
	Drained map[string]bool
	// MostAway is the most masters whose API servers have been away together.
	MostAway int
}

// NewCluster returns one without hosts, whose clock starts at date.
func NewCluster(date time.Time) *Cluster {
	return &Cluster{
		offset: time.Until(date),
		API:    API{Labels: map[string]map[string]string{}, Drained: map[string]bool{}},
	}
}

func (c *Cluster) lock() func() {
	c.mu.Lock()
	return c.mu.Unlock
}

// Now returns the date.
func (c *Cluster) Now() time.Time {
	defer c.lock()()
	return c.date()
}

func (c *Cluster) date() time.Time { return time.Now().Add(c.offset) }

// Advance advances the date, with nothing happening meanwhile.
func (c *Cluster) Advance(d time.Duration) {
	defer c.lock()()
	c.offset += d
}

// With lets a test read or alter the API.
func (c *Cluster) With(do func(*API)) {
	defer c.lock()()
	do(&c.API)
}

func (c *Cluster) masters() []*Host {
	return slices.DeleteFunc(slices.Clone(c.hosts), func(h *Host) bool { return !h.isMaster() })
}

func (c *Cluster) countAway() {
	c.MostAway = max(c.MostAway, len(slices.DeleteFunc(c.masters(), (*Host).serves)))
}

// isMaster goes by the units that systemd knows, which saves looking at the files.
func (h *Host) isMaster() bool { return h.units[plan.APIServer] != nil }

// serves reports whether a master's API server is ready, for which it needs a quorum and certificates that are good.
func (h *Host) serves() bool {
	masters := h.cluster.masters()
	voters := slices.DeleteFunc(slices.Clone(masters), func(m *Host) bool { return !m.unit(plan.Etcd).well() })
	server := h.unit(plan.APIServer)
	if !server.well() || !h.unit(plan.Etcd).well() || 2*len(voters) <= len(masters) {
		return false
	}
	if server.expires.IsZero() {
		server.expires, _ = pki.FirstExpiry([]byte(server.inputs))
	}
	return h.cluster.date().Before(server.expires)
}

// connect returns why the host cannot reach an API server, or nil. A master asks only its own.
func (h *Host) connect() error {
	masters := h.cluster.masters()
	switch {
	case h.isMaster() && h.serves():
		return nil
	case strings.Contains(h.read(plan.BootstrapKubeconfig), Nowhere):
		return errors.New("lookup " + Nowhere + ": no such host")
	case h.isMaster(), h.cluster.Down, len(masters) > 0 && !slices.ContainsFunc(masters, (*Host).serves):
		return errors.New("connection refused")
	}
	return nil
}

// client is one host's connection.
type client struct {
	*Host
	node state.Node
}

// request does something on the API server, if that can be reached.
func (c client) request(ctx context.Context, do func(*API) error) error {
	defer c.lock()()
	if err := errors.Join(ctx.Err(), c.connect()); err != nil {
		return err
	}
	return do(&c.cluster.API)
}

func (c client) Version(ctx context.Context) (version kube.Version) {
	_ = c.request(ctx, func(api *API) (err error) {
		program := api.Version
		if masters := c.cluster.masters(); c.isMaster() {
			program = c.unit(plan.APIServer).program
		} else if len(masters) > 0 {
			program = masters[0].unit(plan.APIServer).program
		}
		version, err = parseVersion(program)
		return err
	})
	return version
}

func (c client) VersionFor(ctx context.Context, _ *plan.Plan) kube.Version { return c.Version(ctx) }

func (c client) Drain(ctx context.Context) (d reconcile.Drain) {
	d.Err = c.request(ctx, func(api *API) (err error) {
		d.Cordoned = api.Drained[c.node.Name]
		if !d.Cordoned {
			d.Pods = []string{"default/web"}
		}
		d.Kubelet, err = parseVersion(c.unit(plan.Kubelet).program)
		return err
	})
	return d
}

func (c client) TryLogin(ctx context.Context, p *plan.Plan) (login reconcile.Login) {
	_ = c.request(ctx, func(api *API) error {
		if f, _ := p.File(plan.ProxyKubeconfig); !strings.Contains(string(f.Data), api.ProxyToken) {
			login.Refused = errors.New("401 Unauthorized")
		}
		return nil
	})
	return login
}

func (c client) CanJoin(ctx context.Context) error {
	return c.request(ctx, func(*API) error { return nil })
}

func (c client) ControllersRun(ctx context.Context) error { return c.CanJoin(ctx) }

func (c client) UpdateTurns(ctx context.Context, change func(reconcile.TurnsAt) (reconcile.Turns, error)) error {
	return c.request(ctx, func(api *API) error {
		next, err := change(reconcile.TurnsAt{Turns: api.Turns, Now: c.cluster.date()})
		if err == nil {
			api.Turns = next
		}
		return err
	})
}

func (c client) Keep(ctx context.Context, objects []plan.Object) error {
	return c.request(ctx, func(api *API) error {
		api.Objects = objects
		return nil
	})
}

func (c client) Relabel(ctx context.Context, _, labels map[string]string) error {
	return c.request(ctx, func(api *API) error {
		api.Labels[c.node.Name] = maps.Clone(labels)
		return nil
	})
}

func (client) ApplyAddons(context.Context, *addons.Queue) error {
	return errors.New("a fake cluster takes no add-ons")
}

func (client) Close() {}
