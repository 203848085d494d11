package agent

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"nodeagent/internal/host/facts"
	"nodeagent/internal/host/files"
	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/plan"
	"nodeagent/internal/plan/step"
	"nodeagent/internal/policy"
	"nodeagent/internal/state"
)

// slowInterval is how often those things are looked at that cost more than all the others:
// the machine's size and network, containerd's drop-ins, the pause image and etcd's version.
const slowInterval = 15 * time.Second

// watcher remembers what the last job left on the host. It may be asked while a job runs.
type watcher struct {
	mu sync.Mutex
	// busy says that a change is being written or is on trial.
	busy bool

	plan *plan.Plan
	// intact stamps the files as they were when they were last found right.
	intact []rootfs.Stamp
	// units have been started.
	units []string
	// addons stamps the manifests that a master has applied.
	addons string
	// addonNews is what the network has told of those since.
	addonNews string
	// host is the machine that was last rendered for, and sized when its size was last looked at.
	host  plan.Host
	sized time.Time
	// etcd is what its etcd was chosen from.
	etcd policy.Etcd
	// asked is when containerd and etcd last had nothing to tell.
	asked time.Time
	// sysctls are those that have been set.
	sysctls map[string]string

	// self is who the host is to its cluster. It needs no lock, which a look for drift may hold for long.
	self     atomic.Pointer[state.Node]
	instance string
	// node is its Node, if there is news of that.
	node *policy.Node
	// claimed says that the Node has been given all that the plan has for it.
	claimed bool
	// enrolled is when the masters were last told which VM this is.
	enrolled time.Time
	// unserved says that the kubelet had yet to get its serving certificate when it was last checked.
	unserved bool

	// verification is the cluster's last word on verifying kubelets, and outdated says that the plan goes against it.
	verification *plan.KubeletVerification
	outdated     bool
	// givesTurns says that a master knows that it is to, and held that a change has failed on it.
	givesTurns, held bool
}

func (w *watcher) update(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
}

// watch takes up a plan, of which the files of some steps have been written.
func (w *watcher) watch(st *state.State, p *plan.Plan, written step.Set, rendered rendering) {
	watched := *p
	watched.Files = slices.DeleteFunc(slices.Clone(p.Files), func(f plan.File) bool { return !written.Has(f.Step) })
	w.update(func() {
		w.plan, w.intact, w.host, w.sysctls, w.claimed = &watched, nil, rendered.Host, nil, false
		w.etcd, w.unserved, w.outdated = rendered.data.Etcd, false, false
		if written.Has(step.Services) {
			w.self.Store(new(st.Node))
			w.instance = st.Instance
			w.givesTurns = st.GivesTurns || st.Node.Fleet.GivesTurns
		}
	})
	w.watchUnits(st)
}

func (w *watcher) watchUnits(st *state.State) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.addons = st.Addons
	w.units = slices.DeleteFunc(w.plan.UnitNames(), func(name string) bool { return slices.Contains(st.Pending, name) })
}

// known is zero until a job has come as far as the step services.
func (w *watcher) known() state.Node { return *cmp.Or(w.self.Load(), &state.Node{}) }

// self returns who the host is to its cluster. Before its first job, a daemon goes by the state.
func (a *Agent) self() state.Node {
	self := a.watcher.known()
	if self.Name != "" {
		return self
	}
	if st, err := a.peek(); err == nil && !a.isForeign(st, cloud.Input{}) {
		return st.Node
	}
	return self
}

func (w *watcher) setBusy(busy bool) { w.update(func() { w.busy = busy }) }

// Busy reports whether a change is being written or is on trial.
func (a *Agent) Busy() bool {
	a.watcher.mu.Lock()
	defer a.watcher.mu.Unlock()
	return a.watcher.busy
}

// Drift says how the host has strayed from the last plan that this agent
// applied, or from what that was rendered for, or is "".
func (a *Agent) Drift(ctx context.Context) string {
	w := &a.watcher
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.busy || w.plan == nil {
		return ""
	}
	if due := w.plan.Renew; !due.IsZero() && a.Clock.Now().After(due) {
		return "the certificates are due for renewal"
	}
	if drift := w.changedFile(a.Root); drift != "" {
		return drift
	}
	return cmp.Or(a.changedUnit(ctx), a.changedSysctl(), a.changedCertificates(), a.changedNode(),
		a.changedMaster(), w.changedHost(a.Root, &a.builds, a.Host), a.changedServices(ctx))
}

func (a *Agent) changedUnit(ctx context.Context) string {
	states, _ := a.Units.States(ctx, a.watcher.units...) // systemd is asked again at the next look
	for _, unit := range states {
		if unit.Stopped() {
			return unit.Name + " is stopped"
		}
		if unit.Name != plan.Kubelet || !unit.Running() { // its unit loads the rules
			continue
		}
		if lacks, _ := a.lacksRules(a.watcher.plan); lacks { // so is the kernel
			return "the firewall rules have changed"
		}
	}
	return ""
}

func (a *Agent) changedServices(ctx context.Context) string {
	w := &a.watcher
	if time.Since(w.asked) < slowInterval {
		return ""
	}
	if a.pauseToImport(ctx, w.plan.Tools) != "" {
		return "containerd has lost the pause image"
	}
	if next := a.nextEtcd(ctx, w.plan, w.host.Programs["etcd"], w.etcd); next != "" {
		return "etcd can move on to " + next
	}
	if news := cmp.Or(a.changedVerification(ctx), a.changedFleet(ctx)); news != "" {
		return news
	}
	w.asked = time.Now()
	return ""
}

func (a *Agent) changedSysctl() string {
	for _, name := range slices.Sorted(maps.Keys(a.watcher.sysctls)) {
		if !plan.SysctlMet(name, a.Host.Sysctl(name), a.watcher.sysctls[name]) {
			return "the sysctl " + name + " has changed"
		}
	}
	return ""
}

func (a *Agent) changedMaster() string {
	w := &a.watcher
	if !w.plan.Node.Master || !a.Live {
		return ""
	}
	if _, stamp := a.stampAddons(w.plan); stamp != w.addons {
		return "the add-ons in " + plan.AddonDir + " or ADDON_URLS are not as they were applied"
	}
	if files := a.storeOf(w.plan); files.Data != "" {
		if _, staged := files.Restoring(); staged {
			return "a restore has been staged"
		}
	}
	return w.addonNews
}

func (w *watcher) changedFile(root rootfs.FS) string {
	stamps := files.Stamps(root, w.plan.Files)
	if stamps != nil && slices.Equal(stamps, w.intact) {
		return ""
	}
	changes, err := files.Compare(root, &state.State{}, step.All(), w.plan.Files)
	switch {
	case err != nil:
		return err.Error()
	case len(changes) > 0:
		return changes[0].Path + " has changed"
	}
	w.intact = stamps
	return ""
}

func (w *watcher) changedHost(root rootfs.FS, builds *facts.Builds, machine Host) string {
	for _, program := range slices.Sorted(maps.Keys(w.host.Builds)) {
		if builds.Of(root, program) != w.host.Builds[program] {
			return program + " has been replaced"
		}
	}
	if w.host.Cores == 0 || time.Since(w.sized) < slowInterval {
		return ""
	}
	if cores, memory := facts.Size(root); cores != w.host.Cores || memory != w.host.Memory {
		return "the machine's size has changed"
	}
	if now := machine.Facts(); now.MTU != 0 && (now.MTU != w.host.MTU || hasNewFamily(now, w.host)) {
		return "the network has changed"
	}
	was := w.host.Containerd
	if now, err := facts.DropIns(root, was.Imports); err == nil && !reflect.DeepEqual(now, was.DropIns) {
		return "containerd's drop-ins have changed"
	}
	w.sized = time.Now()
	return ""
}

// hasNewFamily is true when DHCP has answered late. An address that goes is an outage, and no reason to change.
func hasNewFamily(now, was plan.Host) bool {
	return slices.ContainsFunc(now.Addresses, func(addr netip.Addr) bool {
		return !slices.ContainsFunc(was.Addresses, func(old netip.Addr) bool { return old.Is4() == addr.Is4() })
	})
}
