package fakehost

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"

	"nodeagent/internal/api"
	"nodeagent/internal/await"
	"nodeagent/internal/etcd"
	"nodeagent/internal/pki"
	"nodeagent/internal/plan"
	"nodeagent/internal/render/master"
	"nodeagent/test/fakeapi"
	"nodeagent/test/fakecloud"
)

// Cluster is some hosts, their etcds and API servers, and the date.
type Cluster struct {
	mu     sync.Mutex
	hosts  []*Host
	offset time.Duration
	API
	Bucket fakecloud.Bucket
	// Account is the cloud's API, which lists every host's VM.
	Account fakecloud.Account

	// stores are all the etcds that there have been. The first is that of a cluster with no master among its hosts.
	stores []*Data
	// lastServed is the one that an API server served most recently.
	lastServed *Data
	lastRange  int
	watches    map[*watch]bool
	// signed caches whether a bundle has signed a certificate.
	signed map[[2]string]bool
	// outside is the process that OutsideController asks for.
	outside *controllerProcess
	groups  Groups
}

// API is the faults that a test gives the API servers, and what they have observed.
type API struct {
	// Down cuts the nodes off.
	Down bool
	// Version and ProxyToken are those of a cluster that has no master among its hosts.
	Version, ProxyToken string
	// OutsideController makes such a cluster have a controller.
	OutsideController bool
	// Preloaded are put into each new etcd, as if other masters had written them.
	Preloaded []fakeapi.Object
	// ChecksCertificates makes nodes, administrators and API servers verify each other's certificates.
	ChecksCertificates bool
	// DNSDown leaves the cluster's DNS without a ready pod.
	DNSDown bool
	// LeaseEnds is when the controller manager gets its lease. Until then it ignores the probes' objects.
	LeaseEnds time.Time
	// NoEvents makes an admission webhook for Events fail.
	NoEvents bool
	// NoSecretPatches makes an admission webhook refuse every patch of a Secret.
	NoSecretPatches bool
	// Events are those that each host's agent has recorded, and Reports counts the status reports of all agents.
	Events  map[string][]api.Event
	Reports int
	// Free are the hosts whose last rollout slot was granted while they were down.
	Free map[string]bool
	// MostAway is the most masters whose API servers have been away together.
	MostAway int
	// Etcd is how every member is doing.
	Etcd etcd.Status
	// ControllerLog receives the log of every controller.
	ControllerLog *zap.Logger
}

// NewCluster returns a cluster without hosts, whose clock starts at date. The caller must start Run.
func NewCluster(date time.Time) *Cluster {
	outside := newData()
	return &Cluster{
		offset: time.Until(date), stores: []*Data{outside}, lastServed: outside, watches: map[*watch]bool{},
		signed: map[[2]string]bool{},
		API:    API{Events: map[string][]api.Event{}, Free: map[string]bool{}, ControllerLog: zap.NewNop()},
	}
}

// Run does the background work of the kubelets and the control plane, once a second, until ctx ends.
func (c *Cluster) Run(ctx context.Context) {
	var controllers sync.WaitGroup
	defer controllers.Wait()
	for await.Sleep(ctx, time.Second) {
		unlock := c.lock()
		c.breakWatches()
		c.sync()
		c.groups.publish()
		c.superviseControllers(ctx, &controllers)
		unlock()
	}
}

// sync brings the objects of all hosts up to date.
func (c *Cluster) sync() {
	for _, h := range c.hosts {
		h.sync()
	}
	if e, err := c.anyEndpoint(); err == nil {
		c.lastServed = e.data
		for _, h := range c.hosts {
			h.checkHeartbeat(e.data)
			h.schedulePods(e.data)
			h.reportRoom(e.data)
		}
		c.runProbes(e.data)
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

// Advance moves the date forward. No timer fires because of it.
func (c *Cluster) Advance(d time.Duration) {
	defer c.lock()()
	c.offset += d
}

// With lets a test read or alter the API.
func (c *Cluster) With(do func(*API)) {
	defer c.lock()()
	do(&c.API)
	c.breakWatches()
}

// WithData lets a test read or alter what is being served, as an administrator. It reports false if nothing is.
// keys are the encryption keys of the API server that answers. The first one encrypts new Secrets.
func (c *Cluster) WithData(do func(d *Data, keys []Key)) bool {
	defer c.lock()()
	c.sync()
	e, err := c.anyEndpoint()
	if err != nil {
		return false
	}
	var keys []Key
	if e.master != nil {
		keys = keysIn(e.master.unit(plan.APIServer).files[master.EncryptionFile])
	}
	before := fmt.Sprint(e.data)
	do(e.data, keys)
	if fmt.Sprint(e.data) != before {
		c.commit(e.data)
	}
	return true
}

// Store returns the objects that are being served. During an outage it returns those that were served last.
func (c *Cluster) Store() *fakeapi.Store {
	defer c.lock()()
	c.sync()
	return c.lastServed.Objects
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
	d.Secrets = maps.Clone(d.Secrets)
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

// serves reports whether a master's API server is ready, which needs an etcd quorum and valid certificates.
func (h *Host) serves() bool {
	server := h.unit(plan.APIServer)
	if !server.well() || !h.hasQuorum() || h.isLearner() {
		return false
	}
	if server.expires.IsZero() {
		server.expires, _ = pki.FirstExpiry([]byte(server.files[plan.PKIDir+"/apiserver.crt"]))
	}
	if bundle := server.files[plan.CABundle]; !strings.Contains(h.data.Authorities, bundle) {
		if h.data.Authorities == "" {
			for _, object := range h.cluster.Preloaded {
				h.data.Objects.Put("test", object)
			}
		}
		h.data.Authorities += bundle
		h.cluster.commit(h.data)
	}
	return h.cluster.date().Before(server.expires)
}
