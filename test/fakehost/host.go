// Package fakehost is a machine and a cluster for the agent to act on, in memory
// but for the files. It keeps time by package time, so that under
// testing/synctest minutes pass at once. The lab is the judge of whether it tells the truth.
package fakehost

import (
	"context"
	"fmt"
	"net/netip"
	"path"
	"slices"
	"strings"
	"time"

	"nodeagent/internal/agent"
	"nodeagent/internal/apply/disks"
	"nodeagent/internal/apply/etcd"
	"nodeagent/internal/gather/host"
	"nodeagent/internal/kube"
	"nodeagent/internal/plan"
	"nodeagent/internal/state"
	"nodeagent/internal/sys/rootfs"
	"nodeagent/internal/verify/health"
)

// Host is one machine. Its programs are files whose first word is their version.
type Host struct {
	Name string
	Root rootfs.FS

	cluster     *Cluster
	address     netip.Addr
	units       map[string]*unit
	events      []string
	firewall    bool
	backupFault error
}

// NewHost adds a machine whose files are in dir.
func (c *Cluster) NewHost(name, dir string, address netip.Addr) *Host {
	h := &Host{Name: name, Root: rootfs.FS(dir), cluster: c, address: address, units: map[string]*unit{}}
	defer h.lock()()
	c.hosts = append(c.hosts, h)
	return h
}

// lock takes the one lock of the cluster and all its hosts, and returns what frees it.
func (h *Host) lock() func() { return h.cluster.lock() }

// Machine returns the host as an agent sees it.
func (h *Host) Machine() agent.Machine {
	return agent.Machine{
		Live: true, Clock: h.cluster, Units: systemd{h}, Host: hardware{h}, Etcd: member{h},
		Health:  func(n state.Node) health.Source { return checker{h, n} },
		Cluster: func(n state.Node) agent.Cluster { return client{h, n} },
	}
}

func (h *Host) note(format string, args ...any) {
	h.events = append(h.events, fmt.Sprintf(format, args...))
}

// Events returns what has been done to the host since the last call, such as "restart kubelet.service".
func (h *Host) Events() []string {
	defer h.lock()()
	events := h.events
	h.events = nil
	return events
}

// SetAddress gives the host another address.
func (h *Host) SetAddress(address netip.Addr) {
	defer h.lock()()
	h.address = address
}

// FailBackups makes every backup fail, until it is called with nil.
func (h *Host) FailBackups(fault error) {
	defer h.lock()()
	h.backupFault = fault
}

func (h *Host) read(path string) string {
	data, _ := h.Root.ReadFile(path) // a program takes a file that is missing for an empty one
	return string(data)
}

func parseVersion(program string) (kube.Version, error) {
	word, _, _ := strings.Cut(program, " ")
	return kube.ParseVersion(word)
}

type hardware struct{ *Host }

func (h hardware) Facts() plan.Host {
	defer h.lock()()
	facts := host.Facts(h.Root)
	facts.Addresses, facts.MTU, facts.CgroupV1 = []netip.Addr{h.address}, 1460, true
	return facts
}

func (h hardware) Version(_ context.Context, kubelet string) (kube.Version, error) {
	if kubelet == "" {
		return kube.Version{Guess: true}, nil
	}
	return parseVersion(h.read(kubelet))
}

// SurveyDisks finds every disk mounted.
func (hardware) SurveyDisks(_ context.Context, layout disks.Layout, _ bool) (disks.Work, error) {
	return disks.Work{Layout: layout}, nil
}

func (h hardware) HasFirewall(context.Context, string) bool {
	defer h.lock()()
	return h.firewall
}

func (h hardware) LoadFirewall(context.Context, string) error {
	defer h.lock()()
	h.firewall = true
	h.note("load the firewall rules")
	return nil
}

func (hardware) PrepareKernel(context.Context, []string, map[string]string) []error { return nil }

func (hardware) ImportImage(_ context.Context, _ plan.Tools, archive string) error {
	return fmt.Errorf("%s cannot be imported into a fake", archive)
}

func (h hardware) RemovePods(ctx context.Context, _ string) error {
	return systemd(h).Stop(ctx, plan.Containerd)
}

func (hardware) Console(string) {}

type member struct{ *Host }

// Enter waits for the other members' machines, as the real one does.
func (m member) Enter(ctx context.Context, _ string, members []string) error {
	for {
		unlock := m.lock()
		m.unit(plan.APIServer) // it is a master from now on
		present := len(m.cluster.masters())
		unlock()
		if present >= len(members) {
			return nil
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(time.Second):
		}
	}
}

func (m member) BackUp(_ context.Context, b state.Backups, _ string, _ etcd.Occasion, _ bool) (string, error) {
	defer m.lock()()
	if m.backupFault != nil {
		return "", m.backupFault
	}
	m.note("back up etcd")
	return b.Dir + "/snapshot.db", nil
}

// Reboot cuts the power, and has systemd start the units that are enabled. No agent may be running.
func (h *Host) Reboot() {
	defer h.lock()()
	h.units, h.firewall = map[string]*unit{}, false
	links, _ := h.Root.List(plan.UnitDir+"/multi-user.target.wants", "*.service") // a new host has none
	for _, link := range slices.Concat(links, []string{plan.Containerd}) {
		h.start(path.Base(link))
	}
}
