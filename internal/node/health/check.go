package health

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"nodeagent/internal/etcd"
	"nodeagent/internal/host/systemd"
	"nodeagent/internal/kube/client"
	"nodeagent/internal/kube/kubeconfig"
	"nodeagent/internal/kube/records"
	"nodeagent/internal/plan"
	"nodeagent/internal/state"
)

const (
	probeTimeout = 3 * time.Second
	// leaseLife is how long a kubelet's Lease stays valid.
	leaseLife = 40 * time.Second
	// firstStatus is how long a restarted kubelet has to correct a stale Ready condition.
	firstStatus = 3 * time.Second
)

// ErrNoNode says that the API server has no Node of this host's name.
var ErrNoNode = errors.New("is not registered")

var onHost = client.Factory{Read: os.ReadFile}

// Checker checks one host's health. It keeps its connections open between checks.
type Checker struct {
	state.Node
	Systemd *systemd.Manager

	own, joining, proxy, probes *client.Client
}

// Close drops the connections.
func (c *Checker) Close() {
	for _, api := range []**client.Client{&c.own, &c.joining, &c.proxy, &c.probes} {
		(*api).Close()
		*api = nil
	}
}

// LastError returns the line of the journal that best says why a unit stopped.
func (*Checker) LastError(ctx context.Context, unit string) string {
	return systemd.LastError(ctx, unit)
}

// Etcd returns the status of this master's etcd member.
func (*Checker) Etcd(ctx context.Context) (etcd.Status, error) { return etcd.OwnStatus(ctx) }

// API returns a client with the host's own identity.
func (c *Checker) API() (_ *client.Client, err error) {
	if c.own == nil {
		c.own, err = onHost.Own(c.Master)
	}
	return c.own, err
}

// Joining returns a client with the identity that a node joins with.
func (c *Checker) Joining() (_ *client.Client, err error) {
	if c.joining == nil {
		c.joining, err = onHost.Open(plan.BootstrapKubeconfig)
	}
	return c.joining, err
}

func (c *Checker) canJoin(ctx context.Context) error {
	api, err := c.Joining()
	if err != nil {
		return err
	}
	return api.CanJoin(ctx)
}

// Check checks the units and the Node that a goal names.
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
		c.probes, err = onHost.Open(plan.AgentKubeconfig)
	} else if c.probes == nil {
		c.probes, err = onHost.New(kubeconfig.Config{CAFile: plan.CABundle})
	}
	if err != nil {
		return err
	}
	if name == plan.Proxy && node > state.Unreachable { // kube-proxy reports healthy even if its token is refused
		if err := c.canProxy(ctx); err != nil {
			return err
		}
	}
	if err := c.probes.Probe(ctx, url); err != nil {
		return fmt.Errorf("%s: %w", url, err)
	}
	return nil
}

func (c *Checker) canProxy(ctx context.Context) (err error) {
	if c.proxy == nil {
		c.proxy, err = onHost.Open(plan.ProxyKubeconfig)
	}
	if err != nil {
		return err
	}
	return c.proxy.CanProxy(ctx)
}

func (c *Checker) checkNode(ctx context.Context, kubeletStart time.Time) (state.Level, error) {
	api, err := c.API()
	if errors.Is(err, client.ErrNoCertificate) {
		if err := c.canJoin(ctx); err != nil {
			return state.Unreachable, err
		}
		return state.Reached, err
	} else if err != nil {
		return state.Unreachable, err
	}
	node, err := api.Node(ctx, c.Name)
	if apierrors.IsNotFound(err) {
		return state.Reached, fmt.Errorf("the Node %s %w", c.Name, ErrNoNode)
	} else if err != nil {
		c.own.Close()
		c.own = nil // the certificate may change before the next check
		return state.Unreachable, fmt.Errorf("asking %s: %w", api.Server, err)
	}
	ready := records.ReadyCondition(node)
	renewed, err := leaseRenewal(ctx, api, c.Name)
	if err != nil {
		return state.Reached, err
	}
	switch {
	case !isCurrent(kubeletStart, ready.LastHeartbeatTime.Time, renewed, time.Now()):
		return state.Reached, fmt.Errorf("the kubelet has not reported on the Node %s since it started, or lately",
			c.Name)
	case ready.Status != corev1.ConditionTrue:
		return state.Registered, fmt.Errorf("the Node %s is not Ready: %s", c.Name, ready.Message)
	}
	return state.Ready, nil
}

// leaseRenewal returns when a kubelet last renewed its Lease, by the kubelet's clock. It is zero if there is no Lease.
func leaseRenewal(ctx context.Context, api *client.Client, node string) (time.Time, error) {
	lease, err := api.Coordination.Leases(corev1.NamespaceNodeLease).Get(ctx, node, metav1.GetOptions{})
	if err != nil || lease.Spec.RenewTime == nil {
		return time.Time{}, client.Explain(client.IgnoreNotFound(err))
	}
	return lease.Spec.RenewTime.Time, nil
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
