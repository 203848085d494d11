package fakehost

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"nodeagent/internal/api"
	"nodeagent/internal/config/kube"
	"nodeagent/internal/controlplane/addons"
	"nodeagent/internal/etcd"
	"nodeagent/internal/node/health"
	"nodeagent/internal/pki"
	"nodeagent/internal/plan"
	"nodeagent/internal/policy"
	"nodeagent/internal/render/master"
	"nodeagent/internal/rollout"
	"nodeagent/internal/state"
	"nodeagent/test/fakecloud"
)

// Nowhere is a name that no API server has.
const Nowhere = "nowhere.test"

var errRefused, errNoNode = errors.New("connection refused"), fmt.Errorf("the Node %w", health.ErrNoNode)

// Cluster is some hosts, what their API servers hold, and the date.
type Cluster struct {
	mu     sync.Mutex
	hosts  []*Host
	offset time.Duration
	API
	Bucket fakecloud.Bucket

	// stores are all the etcds that there have been. The first is that of a cluster with no master among its hosts.
	stores    []*Data
	lastRange int
	// news is closed when a watch may have something to see.
	news chan struct{}
}

// API is what the API servers hold, and how they are.
type API struct {
	// Down cuts the nodes off.
	Down bool
	// Version and ProxyToken are those of a cluster that has no master among its hosts.
	Version, ProxyToken string
	Turns               policy.Lock
	Objects             []plan.Object
	// Labels are the Nodes', and Drained those that have been drained, by name.
	Labels  map[string]map[string]string
	Drained map[string]bool
	// NotAdmitted is the controller's answer to a node that joins by identity, and Joins counts those that have.
	NotAdmitted         error
	Joins               int
	KubeletVerification *plan.KubeletVerification
	// MostAway is the most masters whose API servers have been away together.
	MostAway int
	// Etcd is how every member is doing.
	Etcd etcd.Status
	Fleet
}

// NewCluster returns one without hosts, whose clock starts at date.
func NewCluster(date time.Time) *Cluster {
	return &Cluster{
		offset: time.Until(date), stores: []*Data{newData()}, news: make(chan struct{}),
		API: API{Labels: map[string]map[string]string{}, Drained: map[string]bool{}, Fleet: Fleet{
			Controls: api.Controls{}, Pools: map[string]*rollout.Pool{}, Budgeted: map[string]bool{},
			Events: map[string][]api.Event{}, Free: map[string]bool{},
		}},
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
	was := c.Down
	do(&c.API)
	if c.Down != was {
		c.announce()
	}
}

// WithData lets a test read or alter what is being served, as an administrator. It reports false if nothing is.
// keys are those of the API server that answers, of which the first writes.
func (c *Cluster) WithData(do func(d *Data, keys []Key)) bool {
	defer c.lock()()
	for _, h := range c.hosts {
		h.register()
	}
	d, keys := c.stores[0], []Key(nil)
	if masters := c.masters(); len(masters) > 0 {
		i := slices.IndexFunc(masters, (*Host).serves)
		if i < 0 {
			return false
		}
		d, keys = masters[i].data, keysIn(masters[i].unit(plan.APIServer).files[master.EncryptionFile])
	}
	before := fmt.Sprint(d)
	do(d, keys)
	if fmt.Sprint(d) != before {
		c.commit(d)
	}
	return true
}

// Served is what a master's API server is serving, and with which files.
type Served struct {
	Data
	Keys  []Key
	Files map[string]string
}

// Serving returns what a master serves, or nil.
func (h *Host) Serving() *Served {
	defer h.lock()()
	if !h.isMaster() || !h.serves() {
		return nil
	}
	d, files := *h.data, h.unit(plan.APIServer).files
	d.Secrets, d.Nodes = maps.Clone(d.Secrets), maps.Clone(d.Nodes)
	return &Served{d, keysIn(files[master.EncryptionFile]), files}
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
	server := h.unit(plan.APIServer)
	if !server.well() || !h.hasQuorum() {
		return false
	}
	if server.expires.IsZero() {
		server.expires, _ = pki.FirstExpiry([]byte(server.files[plan.PKIDir+"/apiserver.crt"]))
	}
	if bundle := server.files[plan.CABundle]; !strings.Contains(h.data.Authorities, bundle) {
		h.data.Authorities += bundle
		h.cluster.commit(h.data)
	}
	return h.cluster.date().Before(server.expires)
}

// connect returns the data behind the API server that the host reaches. A master asks only its own.
func (h *Host) connect() (*Data, error) {
	return h.dial(h.unit(plan.Kubelet).files[plan.BootstrapKubeconfig])
}

func (h *Host) dial(kubeconfig string) (*Data, error) {
	masters := h.cluster.masters()
	switch {
	case h.isMaster() && h.serves():
		return h.data, nil
	case strings.Contains(kubeconfig, Nowhere):
		return nil, errors.New("lookup " + Nowhere + ": no such host")
	case h.isMaster(), h.cluster.Down:
		return nil, errRefused
	case len(masters) == 0:
		return h.cluster.stores[0], nil
	}
	if i := slices.IndexFunc(masters, (*Host).serves); i >= 0 {
		return masters[i].data, nil
	}
	return nil, errRefused
}

// client is one agent's connection.
type client struct {
	process
	node state.Node
}

// request does something on the API server, if that can be reached.
func (c client) request(ctx context.Context, do func(*Data) error) error {
	defer c.lock()()
	c.register()
	d, err := c.connect()
	if err := errors.Join(c.ended(ctx), err); err != nil {
		return err
	}
	return do(d)
}

func (c client) Version(ctx context.Context) (version kube.Version) {
	_ = c.request(ctx, func(*Data) error {
		version = c.serverVersion()
		return nil
	})
	return version
}

func (c client) VersionFor(_ context.Context, p *plan.Plan) kube.Version {
	defer c.lock()()
	login, _ := p.File(plan.BootstrapKubeconfig)
	if _, err := c.dial(string(login.Data)); err != nil {
		return kube.Version{}
	}
	return c.serverVersion()
}

func (h *Host) serverVersion() kube.Version {
	program := h.cluster.Version
	if masters := h.cluster.masters(); h.isMaster() {
		program = h.unit(plan.APIServer).program
	} else if i := slices.IndexFunc(masters, (*Host).serves); i >= 0 {
		program = masters[i].unit(plan.APIServer).program
	}
	version, _ := parseVersion(program)
	return version
}

func (c client) Drain(ctx context.Context) (d policy.Drain) {
	d.Err = c.request(ctx, func(data *Data) (err error) {
		drained := c.cluster.Drained[c.node.Name]
		d.Cordoned = drained || len(data.Nodes[c.Name].Holds) > 0
		if !drained && !c.evicted {
			d.Pods = []string{"default/web"}
		}
		d.Kubelet, err = parseVersion(c.unit(plan.Kubelet).program)
		return err
	})
	return d
}

var tokenLine = regexp.MustCompile(`token: \W?(\w+)`)

func (c client) TryLogin(ctx context.Context, p *plan.Plan) (login policy.Login) {
	login.Err = c.request(ctx, func(*Data) error {
		f, _ := p.File(plan.ProxyKubeconfig)
		token := tokenLine.FindSubmatch(f.Data)
		known := token != nil && bytes.Contains(token[1], []byte(c.cluster.ProxyToken))
		if masters := c.cluster.masters(); token != nil && len(masters) > 0 {
			server := masters[slices.IndexFunc(masters, (*Host).serves)].unit(plan.APIServer)
			known = strings.Contains(server.inputs, string(token[1]))
		}
		if !known {
			login.Refused = errors.New("401 Unauthorized")
		}
		return nil
	})
	return login
}

func (c client) CanJoin(ctx context.Context) error {
	return c.request(ctx, func(*Data) error { return nil })
}

func (c client) ControllersRun(ctx context.Context) error { return c.CanJoin(ctx) }

func (c client) UpdateLock(ctx context.Context, change func(policy.LockAt) (policy.Lock, error)) error {
	return c.request(ctx, func(*Data) error {
		next, err := change(policy.LockAt{Lock: c.cluster.Turns, Now: c.cluster.date()})
		if err == nil {
			c.cluster.Turns = next
		}
		return err
	})
}

func (c client) Keep(ctx context.Context, objects []plan.Object) error {
	return c.request(ctx, func(d *Data) error {
		c.cluster.Objects, d.ConfigMaps = objects, nil
		for _, o := range objects {
			if o.Body["kind"] == "ConfigMap" {
				d.ConfigMaps = append(d.ConfigMaps, path.Base(o.Path))
			}
		}
		return nil
	})
}

func (c client) Relabel(ctx context.Context, _, labels map[string]string) error {
	return c.request(ctx, func(*Data) error {
		c.cluster.Labels[c.node.Name] = maps.Clone(labels)
		return nil
	})
}

func (client) ApplyAddons(context.Context, *addons.Queue) error {
	return errors.New("a fake cluster takes no add-ons")
}

func (client) Lingers(context.Context, string) (bool, error) { return false, nil }

func (client) Close() {}
