// Package fakehost simulates machines and their cluster for the agent to act on. Only the files are real.
// The agent's own API client and each master's whole controller run against packages fakeapi and fakecloud.
// All waits use package time, so minutes pass at once under testing/synctest. The lab tests check the same
// behaviour against real components.
package fakehost

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"path"
	"slices"
	"strings"
	"time"

	"nodeagent/internal/agent"
	"nodeagent/internal/config/kube"
	"nodeagent/internal/config/settings"
	"nodeagent/internal/host/disks"
	"nodeagent/internal/host/facts"
	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/metadata"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/node/health"
	"nodeagent/internal/plan"
	"nodeagent/internal/source/fetch"
	"nodeagent/internal/state"
	"nodeagent/test/fakecloud"
	"nodeagent/test/fakecloud/fakeidentity"
)

// Host is one machine. Its programs are files whose first word is their version.
type Host struct {
	Name string
	Root rootfs.FS
	// VM is the machine as GCE knows it. Agents and controllers ask it for their identity, but not for documents.
	VM *fakecloud.Instance

	cluster *Cluster
	address netip.Addr
	units   map[string]*unit
	events  []string
	console string
	// rules is the firewall file that the kernel has loaded.
	rules       string
	sysctls     map[string]string
	backupFault error
	member
	// controller is the newest process of a master's controller unit.
	controller *controllerProcess
	// heard is when its kubelet last reached an API server.
	heard time.Time
	// notices are the interruptions that its cloud announces.
	notices       []cloud.Interruption
	hasProbeImage bool
	drops         Drops
	kubeletView   kubeletView
	// proxyReturns is when its kube-proxy begins to see new Services again.
	proxyReturns time.Time
	// kills counts the times that its agents have been killed.
	kills int
}

// process is one run of the agent on a host. born is the host's count of kills when it started.
type process struct {
	*Host
	born int
}

// ended returns why the agent can no longer act, or nil.
func (p process) ended(ctx context.Context) error {
	if p.born != p.kills {
		return context.Canceled
	}
	return ctx.Err()
}

// Kill keeps the agents that run from acting on systemd or the cluster again, even to tidy up.
func (h *Host) Kill() {
	defer h.lock()()
	h.kills++
	h.cluster.breakWatches()
}

// must panics on an error of the fake itself, after which the test would mean nothing.
func (*Host) must(err error) {
	if err != nil {
		panic(err)
	}
}

// Identity is the service account that every VM is launched with.
const Identity = "nodes@" + fakecloud.GCEProject + ".iam.gserviceaccount.com"

// NewHost adds a machine whose files are in dir.
func (c *Cluster) NewHost(name, dir string, address netip.Addr) *Host {
	h := &Host{Name: name, Root: rootfs.FS(dir), cluster: c, address: address, units: map[string]*unit{}}
	defer h.lock()()
	c.hosts = append(c.hosts, h)
	h.VM = fakecloud.New(fakecloud.GCE,
		fakecloud.Data{Name: name, IP: address.String(), Serial: len(c.hosts), Identity: Identity})
	c.Account.Add(h.VM)
	return h
}

// lock takes the one lock of the cluster and all its hosts, and returns what frees it.
func (h *Host) lock() func() { return h.cluster.lock() }

// Machine returns the host as an agent sees it.
func (h *Host) Machine() agent.Machine {
	defer h.lock()()
	p := process{h, h.kills}
	return agent.Machine{
		Live: true, Clock: h.cluster, Units: systemd{p}, Host: hardware{p}, Etcd: store{p}, Probes: probes{p},
		Health:        func(n state.Node) health.Source { return checker{p, n} },
		Cluster:       func(n state.Node) agent.Cluster { return p.client(n) },
		Remote:        func(_ fetch.Identity, proxy settings.Proxy) agent.Remote { return p.remote(proxy) },
		Interruptions: func(*metadata.Client) agent.Interruptions { return interruptions{p} },
	}
}

// remote returns the real client with a GCE instance's identity. It reaches the cluster's cloud in memory.
func (p process) remote(proxy settings.Proxy) remote {
	client := fetch.New(fakeidentity.Of(fakecloud.New(fakecloud.GCE, fakecloud.Data{})), proxy)
	client.Transport.RegisterProtocol("https", fakecloud.Transport{Handler: p.cluster.Account.With(&p.cluster.Bucket)})
	return remote{client, p}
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

// SetAddress gives the host another address, or with the zero one takes its network down.
func (h *Host) SetAddress(address netip.Addr) {
	defer h.lock()()
	h.address = address
}

// FailBackups makes every backup and restore fail, until it is called with nil.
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

type hardware struct{ process }

func (h hardware) Facts() plan.Host {
	defer h.lock()()
	facts := facts.Facts(h.Root)
	if facts.CgroupV1 = true; h.address.IsValid() {
		facts.Addresses, facts.MTU = []netip.Addr{h.address}, 1460
	}
	return facts
}

func (h hardware) Version(_ context.Context, kubelet string) (kube.Version, error) {
	if kubelet == "" {
		return kube.Version{Guess: true}, nil
	}
	return parseVersion(h.read(kubelet))
}

// SurveyDisks finds every disk mounted.
func (hardware) SurveyDisks(_ context.Context, layout disks.Layout, _ settings.Disks) (disks.Work, error) {
	return disks.Work{Layout: layout}, nil
}

func (h hardware) HasFirewall() (bool, error) {
	defer h.lock()()
	return h.rules != "", nil
}

func (h hardware) FirewallDiffers(_ context.Context, _ string, file []byte) (bool, error) {
	defer h.lock()()
	return h.rules != string(file), nil
}

// EditRule changes a firewall rule in the kernel, and leaves the number of rules as it is.
func (h *Host) EditRule() {
	defer h.lock()()
	h.rules = strings.Replace(h.rules, " return", " drop", 1)
}

func (h *Host) loadRules() {
	if h.Root.Exists(plan.Firewall) {
		h.rules = h.read(plan.Firewall)
	}
}

func (h hardware) DropFirewall() error {
	defer h.lock()()
	h.rules = ""
	h.note("drop the firewall rules")
	return nil
}

func (h hardware) LoadFirewall(context.Context, string) error {
	defer h.lock()()
	h.loadRules()
	h.note("load the firewall rules")
	return nil
}

func (h hardware) Sysctl(name string) string {
	defer h.lock()()
	return h.sysctls[name]
}

func (hardware) LacksQueue() bool { return false }

func (h hardware) PrepareKernel(_ context.Context, _ []string, sysctls map[string]string) []error {
	defer h.lock()()
	if h.sysctls == nil {
		h.sysctls = map[string]string{"vm.swappiness": "60"}
	}
	maps.Copy(h.sysctls, sysctls)
	return nil
}

// ResetKernel flushes the firewall's rules, and gives the sysctls their defaults.
func (h *Host) ResetKernel() {
	defer h.lock()()
	h.rules, h.sysctls = "", nil
}

// KernelIsSet reports whether the host forwards packets, and has firewall rules.
func (h *Host) KernelIsSet() bool {
	defer h.lock()()
	return h.rules != "" && h.sysctls["net.ipv4.ip_forward"] == "1"
}

func (h hardware) Renumber(context.Context, plan.Tools) error {
	defer h.lock()()
	h.note("stop the pods")
	return h.Root.Remove(plan.BridgeDevice)
}

func (hardware) LacksImage(context.Context, plan.Tools, string) bool { return false }

func (hardware) ImportImage(_ context.Context, _ plan.Tools, archive string) error {
	return fmt.Errorf("%s cannot be imported into a fake", archive)
}

func (h hardware) RemovePods(ctx context.Context, _ plan.Tools, _ string) error {
	return systemd(h).Stop(ctx, plan.Containerd)
}

func (hardware) FreeMemory() {}

func (h hardware) Console(line string) {
	defer h.lock()()
	h.console += line + "\n"
}

// Console returns what has been written there.
func (h *Host) Console() string {
	defer h.lock()()
	return h.console
}

// PowerOff cuts the power. No agent may be running.
func (h *Host) PowerOff() {
	defer h.lock()()
	h.flush()
	wasMaster := h.isMaster()
	h.units, h.rules, h.sysctls, h.member = map[string]*unit{}, "", nil, member{}
	if wasMaster {
		h.unit(plan.APIServer)
	}
	h.must(h.Root.Remove(plan.BridgeDevice))
	h.cluster.breakWatches()
}

// Reboot cuts the power, and has systemd start the units that are enabled.
func (h *Host) Reboot() {
	h.PowerOff()
	defer h.lock()()
	links, _ := h.Root.List(plan.UnitDir+"/multi-user.target.wants", "*.service") // a new host has none
	for _, link := range slices.Concat(links, []string{plan.Containerd}) {
		h.start(path.Base(link))
	}
}
