package health

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"time"

	"nodeagent/internal/etcd"
	"nodeagent/internal/host/systemd"
	"nodeagent/internal/kube/kubeapi"
	"nodeagent/internal/kube/kubeconfig"
	"nodeagent/internal/plan"
	"nodeagent/internal/state"
)

const (
	probeTimeout = 3 * time.Second
	// leaseLife is how long a kubelet's Lease counts for.
	leaseLife = 40 * time.Second
	// firstStatus is how long a restarted kubelet gets to take back a stale Ready.
	firstStatus = 3 * time.Second
)

// ErrNoNode says that the API server has no Node of this host's name.
var ErrNoNode = errors.New("is not registered")

// Checker looks at one host. It keeps its connections between looks.
type Checker struct {
	state.Node
	Systemd *systemd.Manager

	own, joining, proxy, probes *kubeapi.Client
}

// Close drops the connections.
func (c *Checker) Close() {
	for _, client := range []**kubeapi.Client{&c.own, &c.joining, &c.proxy, &c.probes} {
		(*client).Close()
		*client = nil
	}
}

// LastError returns the line of the journal that best says why a unit stopped.
func (*Checker) LastError(ctx context.Context, unit string) string {
	return systemd.LastError(ctx, unit)
}

// Etcd says how a master's own member is doing.
func (*Checker) Etcd(ctx context.Context) (etcd.Status, error) { return etcd.OwnStatus(ctx) }

// API returns a client with the host's own identity.
func (c *Checker) API() (client *kubeapi.Client, err error) {
	if c.own == nil {
		c.own, err = kubeapi.Own(os.ReadFile, c.Master)
	}
	return c.own, err
}

// Joining returns a client with the identity that a node joins with.
func (c *Checker) Joining() (client *kubeapi.Client, err error) {
	if c.joining == nil {
		c.joining, err = kubeapi.Open(os.ReadFile, plan.BootstrapKubeconfig)
	}
	return c.joining, err
}

func (c *Checker) canJoin(ctx context.Context) error {
	client, err := c.Joining()
	if err != nil {
		return err
	}
	return client.CanJoin(ctx)
}

// Check looks at what a goal names.
func (c *Checker) Check(ctx context.Context, goal state.Goal) (Report, error) {
	var report Report
	states, err := c.Systemd.States(ctx, c.Names()...)
	if err != nil {
		return report, err
	}
	var kubeletStart time.Time
	for i, u := range c.Units {
		if !goal.Has(u.Name) {
			continue
		}
		r, err := c.checkUnit(ctx, u.Name, states[i])
		if err != nil {
			return report, err
		}
		if u.Name == plan.Kubelet {
			kubeletStart = r.Started
		}
		report.Units = append(report.Units, r)
	}
	if goal.Node > state.Unreachable {
		report.Node, report.NodeFault = c.checkNode(ctx, kubeletStart)
	}
	for i, r := range report.Units {
		if r.Running && slices.Contains(goal.Well, r.Name) {
			report.Units[i].Fault = c.probe(ctx, r.Name, report.Node)
		}
	}
	return report, nil
}

func (c *Checker) checkUnit(ctx context.Context, name string, s systemd.State) (UnitReport, error) {
	r := UnitReport{Name: name, State: s.Active + " (" + s.Sub + ")", Running: s.Running(), Stopped: s.Stopped()}
	if s.Load != "loaded" {
		r.State = s.Load
	}
	if s.Queued && s.Active != "activating" {
		r.State = "queued"
	}
	if !r.Running {
		r.Fault = errors.New("it is " + r.State)
	}
	restarts, err := systemd.Property[uint32](ctx, c.Systemd, name, "Service", "NRestarts")
	if err == nil {
		r.Restarts = int(restarts)
		r.Started, err = c.Systemd.Started(ctx, name)
	}
	return r, err
}

func (c *Checker) probe(ctx context.Context, name string, node state.Level) (err error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	url := c.Unit(name).Probe
	if url == "" {
		return nil
	}
	if c.probes == nil && c.Master {
		c.probes, err = kubeapi.Open(os.ReadFile, plan.AgentKubeconfig)
	} else if c.probes == nil {
		c.probes, err = kubeapi.New(os.ReadFile, kubeconfig.Config{CAFile: plan.CABundle})
	}
	if err != nil {
		return err
	}
	if name == plan.Proxy && node > state.Unreachable { // it reports itself well while its token is refused
		if err := c.canProxy(ctx); err != nil {
			return err
		}
	}
	if err := c.probes.Get(ctx, url, nil); err != nil {
		return fmt.Errorf("%s: %w", url, err)
	}
	return nil
}

func (c *Checker) canProxy(ctx context.Context) (err error) {
	if c.proxy == nil {
		c.proxy, err = kubeapi.Open(os.ReadFile, plan.ProxyKubeconfig)
	}
	if err != nil {
		return err
	}
	return c.proxy.CanProxy(ctx)
}

func (c *Checker) checkNode(ctx context.Context, kubeletStart time.Time) (state.Level, error) {
	api, err := c.API()
	if errors.Is(err, kubeapi.ErrNoCertificate) {
		if err := c.canJoin(ctx); err != nil {
			return state.Unreachable, err
		}
		return state.Reached, err
	} else if err != nil {
		return state.Unreachable, err
	}
	node, err := api.Node(ctx, c.Name)
	if kubeapi.Code(err) == http.StatusNotFound {
		return state.Reached, fmt.Errorf("the Node %s %w", c.Name, ErrNoNode)
	} else if err != nil {
		c.own.Close()
		c.own = nil // the certificate may be replaced by the next look
		return state.Unreachable, fmt.Errorf("asking %s: %w", api.Server, err)
	}
	ready := node.Ready()
	renewed, err := api.LeaseRenewal(ctx, c.Name)
	if err != nil && kubeapi.Code(err) != http.StatusNotFound {
		return state.Reached, err
	}
	switch {
	case !isCurrent(kubeletStart, ready.LastHeartbeatTime, renewed, time.Now()):
		return state.Reached, fmt.Errorf("the kubelet has not reported on the Node %s since it started, or lately",
			c.Name)
	case ready.Status != "True":
		return state.Registered, fmt.Errorf("the Node %s is not Ready: %s", c.Name, ready.Message)
	}
	return state.Ready, nil
}

// isCurrent reports whether a Node's status is the running kubelet's, and not
// left over. All four times are by this host's clock.
func isCurrent(started, heartbeat, renewed, now time.Time) bool {
	reported := !heartbeat.Before(started.Truncate(time.Second))
	if renewed.IsZero() { // a new Node's Lease comes up to ten seconds after it
		return reported && now.Sub(heartbeat) < leaseLife
	}
	return renewed.After(started) && now.Sub(renewed) < leaseLife && (reported || now.Sub(started) > firstStatus)
}
