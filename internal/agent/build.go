package agent

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"
	"strings"
	"time"

	"nodeagent/internal/apply/disks"
	"nodeagent/internal/apply/release"
	"nodeagent/internal/config/settings"
	"nodeagent/internal/gather/host"
	"nodeagent/internal/kube"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/pillar"
	"nodeagent/internal/plan"
	"nodeagent/internal/plan/step"
	"nodeagent/internal/render/master"
	"nodeagent/internal/render/node"
	"nodeagent/internal/state"
	"nodeagent/internal/text/problem"
	"nodeagent/internal/verify/health"
)

// desired is what one snapshot asks of this host.
type desired struct {
	settings.Result
	plan     plan.Plan
	steps    step.Set
	releases []release.Release
	layout   disks.Layout
	host     plan.Host
	stored   master.Stored
}

// resolve reads the settings for the version that this host will run.
func (a *Agent) resolve(ctx context.Context, snap cloud.Snapshot, steps step.Set) settings.Result {
	in := settings.Input{Snapshot: snap, Steps: steps, Now: time.Now()}
	result := settings.Resolve(in)
	if !a.Root.Live() || !steps.Has(step.Services) || result.Raw == nil || len(result.Unread) > 0 {
		return result
	}
	program := host.Find(a.Root, "kubelet", a.kubeDirs(result, steps)...)
	var err error
	if program == "" { // it has yet to be downloaded, or build reports it
		in.Version = result.Version
		in.Version.Guess = true
	} else if in.Version, err = a.versions.Of(ctx, program); err != nil {
		result.Problems.Errorf(problem.Place{Source: program}, "cannot tell its version: %v", err)
		return result
	}
	if result = settings.Resolve(in); in.Version.Minor < kube.Oldest.Minor {
		result.Problems.Errorf(problem.Place{Source: program}, "%s is too old; the agent writes for %s and later", in.Version, kube.Oldest)
	}
	return result
}

// kubeDirs returns where the Kubernetes programs may be.
func (a *Agent) kubeDirs(s settings.Result, steps step.Set) []string {
	current, _ := a.Root.Resolve(release.Kubernetes.Current()) // then it is not among them
	for _, r := range release.Wanted(s.Settings) {
		if r.Store == release.Kubernetes {
			return []string{r.Dir()}
		}
	}
	switch {
	case !steps.Has(step.Release) && s.Given("SERVER_BINARY_TAR_URL") && a.Root.Exists(current):
		return []string{current}
	case s.Software.BinDir != "":
		return []string{s.Software.BinDir}
	}
	return append(host.BinDirs(), current)
}

// build plans a generation. It only reads, and bad input is a problem.List.
func (a *Agent) build(ctx context.Context, st *state.State, g state.Generation) (*desired, error) {
	d := &desired{Result: a.resolve(ctx, g.Snapshot, g.Steps), steps: g.Steps}
	if err := d.Problems.Err(); err != nil {
		return nil, err
	}
	if d.Raw == nil || len(d.Missing) > 0 {
		return nil, errors.New("the stored input is incomplete")
	}
	var err error
	if g.Steps.Has(step.Disks) {
		if err := disks.Settle(ctx, a.Root, d.Settings); err != nil {
			return nil, err
		}
		if d.layout, err = disks.Find(a.Root, d.Settings); err != nil {
			return nil, err
		}
	}
	d.releases = release.Wanted(d.Settings)
	for _, r := range d.releases {
		d.plan.Files = append(d.plan.Files, r.Links(a.Root)...)
	}
	if g.Steps.Has(step.Services) {
		if err := a.gatherHost(st, d); err != nil {
			return nil, err
		}
	}
	d.assemble(time.Now())
	d.Problems = d.Problems.Sorted()
	return d, d.Problems.Err()
}

// assemble is the whole of the stage plan.
func (d *desired) assemble(now time.Time) {
	if d.steps.Has(step.Params) {
		d.plan.Files = append(d.plan.Files, pillar.Files(pillar.Input{
			Vars: d.Raw, Cloud: d.Cloud, Master: d.Master, Hostname: d.Instance.Hostname,
			PodRange: cmp.Or(strings.Join(d.Network.Pods.Strings(), ","), map[bool]string{true: d.Raw["MASTER_IP_RANGE"]}[d.Master]),
		})...)
	}
	if d.steps.Has(step.Services) {
		var logins *node.Logins
		if d.Master {
			var problems problem.List
			logins, problems = master.Build(&d.plan, d.Result, d.host, d.stored, now)
			d.Problems = append(d.Problems, problems...)
		}
		d.Problems = append(d.Problems, node.Build(&d.plan, d.Result, d.host, logins)...)
	}
	d.plan.Files = append(d.plan.Files, node.ScriptFiles(d.Script)...)
}

// pending reports whether a store's release has yet to be downloaded.
func (a *Agent) pending(d *desired, store release.Store) bool {
	return slices.ContainsFunc(d.releases, func(r release.Release) bool { return r.Store == store && !r.Present(a.Root) })
}

// gatherHost reads what the builders need to know about the machine.
func (a *Agent) gatherHost(st *state.State, d *desired) error {
	d.host = host.Facts(a.Root)
	image, err := st.ImageFile(a.Root, plan.ContainerdConfig)
	if err == nil {
		d.host.Containerd, err = node.ImageConfig(image)
	}
	if err != nil {
		return err
	}
	a.findPrograms(d)
	d.host.CNIBinDir = a.cniDir(d)
	d.host.CredentialProviders = host.CredentialProviders(a.Root, node.CredentialProviders(), append([]string{d.Software.BinDir}, host.BinDirs()...)...)
	if !d.Master {
		return nil
	}
	if info, err := a.Root.Stat(d.host.Programs["etcd"]); err == nil {
		d.host.EtcdSize = info.Size()
	}
	d.stored = master.Stored{Home: master.HomeOn(disks.MasterDevice(a.Root, d.Settings) != ""), Files: map[string][]byte{}}
	d.stored.HasData = a.hasData(d.stored.Home)
	if d.stored.Mount != "" && a.hasData(master.HomeOn(false)) {
		d.Problems.Errorf(d.Place("MASTER_DISK"), "etcd's data is on the boot disk, in %s, and would be left behind; stop etcd and move it to %s on the master disk, with %s to %s",
			master.HomeOn(false).Data, d.stored.Data, master.HomeOn(false).Keys, d.stored.Keys)
	}
	for _, dir := range []string{plan.PKIDir, d.stored.Keys} {
		paths, err := a.Root.List(dir, "[^.]*")
		if err != nil {
			return err
		}
		for _, name := range paths {
			d.stored.Files[name], _ = a.Root.ReadFile(name) // one that cannot be read counts as absent
		}
	}
	return nil
}

func (a *Agent) hasData(home master.Home) bool { return a.Root.Exists(home.Data + "/member") }

func (a *Agent) findPrograms(d *desired) {
	d.host.Programs = map[string]string{}
	find := func(name, advice string, required bool, dirs []string, fallback string) {
		program := host.Find(a.Root, name, dirs...)
		if program == "" && required && a.Root.Live() {
			d.Problems.Errorf(d.Place("KUBE_BIN_DIR"), "%s is not in %s; %s", name, strings.Join(dirs, ", "), advice)
		}
		d.host.Programs[name] = cmp.Or(program, path.Join(fallback, name))
	}
	dirs, fallback := a.kubeDirs(d.Result, d.steps), "/usr/bin"
	if len(dirs) == 1 {
		fallback = dirs[0]
	}
	for _, name := range release.Programs(d.Master) {
		required := !a.pending(d, release.Kubernetes) && (name != string(kube.Proxy) || !d.Node.NoProxy)
		find(name, "bake it into the image, or set KUBE_BIN_DIR or SERVER_BINARY_TAR_URL", required, dirs, fallback)
	}
	dirs = slices.DeleteFunc(append([]string{d.Software.BinDir}, host.BinDirs()...), func(dir string) bool { return dir == "" })
	find("etcd", "bake it into the image", d.backups() != nil, dirs, "/usr/bin")
	find("ctr", "bake containerd into the image", false, dirs, "/usr/bin")
	find("nft", "bake nftables into the image", node.HasNetwork(d.Settings) || d.Network.ConcealMetadata, dirs, "/usr/sbin")
}

func (a *Agent) cniDir(d *desired) string {
	configured := node.CNIBinDirOf(d.host.Containerd)
	dirs := slices.Concat([]string{configured}, host.CNIDirs(), []string{release.CNI.Current()})
	switch {
	case slices.ContainsFunc(d.releases, func(r release.Release) bool { return r.Store == release.CNI }),
		!d.steps.Has(step.Release) && d.Given("CNI_STORAGE_URL_BASE") && a.Root.Exists(release.CNI.Current()):
		return release.CNI.Current()
	case d.Software.CNIBinDir != "":
		return d.Software.CNIBinDir
	case d.Network.AddOn: // add-ons install theirs in the first of the usual places
		dirs = append(host.CNIDirs()[:1], dirs...)
	}
	if found := host.Find(a.Root, "loopback", dirs...); found != "" {
		return path.Dir(found)
	}
	return cmp.Or(configured, host.CNIDirs()[0])
}

// node returns what the state remembers of this plan.
func (d *desired) node() state.Node {
	n := state.Node{
		Subject: health.Subject{Name: d.Name, Master: d.Master, Want: health.Registered},
		Version: d.Version.Text, PodRange: d.Network.Pods.Strings(), Expected: d.Control.NumNodes,
		Shared: d.Control.Etcd.Shared(), Backups: d.backups(),
	}
	if node.HasNetwork(d.Settings) {
		n.Want = health.Ready
	}
	for _, u := range d.plan.Units {
		n.Units = append(n.Units, health.Unit{Name: u.Name, Probe: u.Probe})
	}
	return n
}

// planned reads a file as it will be.
func (d *desired) planned(path string) ([]byte, error) {
	if f, ok := d.plan.File(path); ok {
		return f.Data, nil
	}
	return nil, errors.New(path + " is not in the plan")
}
