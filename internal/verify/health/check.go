package health

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"time"

	"nodeagent/internal/kube/kubeapi"
	"nodeagent/internal/kube/kubeconfig"
	"nodeagent/internal/plan"
	"nodeagent/internal/sys/systemd"
)

const (
	probeTimeout = 3 * time.Second
	// leaseLife is how long a kubelet's Lease counts for.
	leaseLife = 40 * time.Second
	// firstStatus is how long a restarted kubelet gets to take back a stale Ready.
	firstStatus = 3 * time.Second
)

// Checker looks at one host. It keeps its connections between looks.
type Checker struct {
	Subject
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

// ErrNoCertificate says that the kubelet has yet to be issued its certificate.
var ErrNoCertificate = errors.New("the kubelet has no certificate yet")

// API returns a client with the host's own identity: the agent's on a master,
// and the kubelet's on a node.
func (c *Checker) API() (client *kubeapi.Client, err error) {
	if c.own != nil {
		return c.own, nil
	}
	if c.Master {
		c.own, err = kubeapi.Open(os.ReadFile, plan.AgentKubeconfig)
		return c.own, err
	}
	login, err := kubeapi.Load(os.ReadFile, plan.BootstrapKubeconfig)
	if err != nil {
		return nil, err
	}
	if _, err := os.Stat(plan.KubeletClientCert); err != nil {
		return nil, ErrNoCertificate
	}
	c.own, err = kubeapi.New(os.ReadFile, kubeconfig.Config{Server: login.Server, CAFile: login.CAFile, CertFile: plan.KubeletClientCert, KeyFile: plan.KubeletClientCert})
	return c.own, err
}

// Joining returns a client with the identity that a node joins with.
func (c *Checker) Joining() (client *kubeapi.Client, err error) {
	if c.joining == nil {
		c.joining, err = kubeapi.Open(os.ReadFile, plan.BootstrapKubeconfig)
	}
	return c.joining, err
}

// CanJoin returns why the node's credentials cannot ask for a certificate, or nil.
func (c *Checker) CanJoin(ctx context.Context) error {
	client, err := c.Joining()
	if err != nil {
		return err
	}
	if err := client.Get(ctx, kubeapi.CSRs+"?limit=1&fieldSelector=metadata.name%3D-", nil); err != nil {
		return fmt.Errorf("joining at %s: %w", client.Server, err)
	}
	return nil
}

// Check looks at what a goal names.
func (c *Checker) Check(ctx context.Context, goal Goal) (Report, error) {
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
	if goal.Node > Unreachable {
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

func (c *Checker) probe(ctx context.Context, name string, node Level) (err error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	url := c.Units[slices.Index(c.Names(), name)].Probe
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
	if name == plan.Proxy && node > Unreachable { // it reports itself well while its token is refused
		if c.proxy == nil {
			if c.proxy, err = kubeapi.Open(os.ReadFile, plan.ProxyKubeconfig); err != nil {
				return err
			}
		}
		if err := CanProxy(ctx, c.proxy); err != nil {
			return err
		}
	}
	if err := c.probes.Get(ctx, url, nil); err != nil {
		return fmt.Errorf("%s: %w", url, err)
	}
	return nil
}

// CanProxy returns why a client may not do kube-proxy's work, or nil.
func CanProxy(ctx context.Context, client *kubeapi.Client) error {
	err := client.Get(ctx, "/api/v1/namespaces/default/services?limit=1", nil)
	if code := kubeapi.Code(err); code == http.StatusUnauthorized || code == http.StatusForbidden {
		return fmt.Errorf("the API server refuses KUBE_PROXY_TOKEN; give the one that the master has: %w", err)
	}
	return err
}

func (c *Checker) checkNode(ctx context.Context, kubeletStart time.Time) (Level, error) {
	api, err := c.API()
	if errors.Is(err, ErrNoCertificate) {
		if err := c.CanJoin(ctx); err != nil {
			return Unreachable, err
		}
		return Reached, err
	} else if err != nil {
		return Unreachable, err
	}
	node, err := api.Node(ctx, c.Name)
	if kubeapi.Code(err) == http.StatusNotFound {
		return Reached, fmt.Errorf("the Node %s is not registered", c.Name)
	} else if err != nil {
		c.own.Close()
		c.own = nil // the certificate may be replaced by the next look
		return Unreachable, fmt.Errorf("asking %s: %w", api.Server, err)
	}
	ready := node.Ready()
	renewed, err := api.LeaseRenewal(ctx, c.Name)
	if err != nil && kubeapi.Code(err) != http.StatusNotFound {
		return Reached, err
	}
	switch {
	case !isCurrent(kubeletStart, ready.LastHeartbeatTime, renewed, time.Now()):
		return Reached, fmt.Errorf("the kubelet has not reported on the Node %s since it started, or lately", c.Name)
	case ready.Status != "True":
		return Registered, fmt.Errorf("the Node %s is not Ready: %s", c.Name, ready.Message)
	}
	return Ready, nil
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
