package agent

import (
	"context"
	"crypto/x509"
	"errors"
	"slices"

	"nodeagent/internal/config/kube"
	"nodeagent/internal/config/settings"
	"nodeagent/internal/host/disks"
	"nodeagent/internal/host/facts"
	"nodeagent/internal/host/release"
	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/pki"
	"nodeagent/internal/plan"
	"nodeagent/internal/plan/step"
	"nodeagent/internal/policy"
	"nodeagent/internal/render"
	"nodeagent/internal/render/node"
	"nodeagent/internal/state"
	"nodeagent/internal/state/store"
	"nodeagent/internal/text/problem"
)

// renderer reads what a plan needs to know about the host, and renders it. It changes nothing.
type renderer struct {
	Machine
	root   rootfs.FS
	builds *facts.Builds
	// foreign says that the state on disk is another machine's, and will be discarded.
	foreign bool
	// written is the version in the state.
	written string
	// holdEtcd keeps etcd at its minor version, if that can go on.
	holdEtcd bool
}

func (a *Agent) renderer() renderer {
	return renderer{Machine: a.Machine, root: a.Root, builds: &a.builds}
}

// rendering is what one generation's input asks of this host.
type rendering struct {
	render.Input
	// plan is nil if the input has a problem.
	plan     *plan.Plan
	releases []release.Release
	layout   disks.Layout
	data     policy.Data
}

// resolve reads the settings for the version that this host will run.
func (r renderer) resolve(ctx context.Context, snap cloud.Input, steps step.Set) settings.Result {
	in := settings.Input{Input: snap, Steps: steps, Now: r.Clock.Now(), JoinedWith: r.joinedWith()}
	result := settings.Resolve(in)
	if !steps.Has(step.Services) || result.Raw == nil || len(result.Unread) > 0 {
		return result
	}
	kubelet := facts.Find(r.root, string(kube.Kubelet), r.kubeDirs(result, steps)...)
	version, err := r.Host.Version(ctx, kubelet)
	switch {
	case err != nil:
		result.Problems.Errorf(problem.Place{Source: kubelet}, "cannot tell its version: %v", err)
		return result
	case version.Guess: // it has yet to be downloaded, or findPrograms reports it
		version.Minor, version.Text = result.Version.Minor, result.Version.Text
	case version.Minor == 0:
		version = r.unasked(kubelet)
		if version.Minor < kube.Oldest.Minor || result.Given("KUBE_VERSION") {
			return result
		}
	}
	in.Version = version
	result = settings.Resolve(in)
	if version.Minor < kube.Oldest.Minor {
		result.Problems.Errorf(problem.Place{Source: kubelet},
			"%s is too old; the agent writes for %s and later", version, kube.Oldest)
	}
	return result
}

// unasked returns the version of a kubelet that cannot be run: the one in its bytes, or
// else the one that the root was last written for, which a newer agent must not change.
func (r renderer) unasked(kubelet string) kube.Version {
	if program, err := r.root.Path(kubelet); err == nil && kubelet != "" {
		if version, ok := facts.Stamped(program); ok {
			return version
		}
	}
	version, _ := kube.ParseVersion(r.written) // zero if it never was
	return version
}

// joinedWith returns the KUBELET_CERT that this host has no more need of, or nil.
func (r renderer) joinedWith() *x509.Certificate {
	data, _ := r.root.ReadFile(node.JoiningCert) // most have none
	certs := pki.CertsIn(data)
	if len(certs) == 0 || r.foreign || (r.Live && !r.root.Exists(plan.KubeletClientCert)) {
		return nil
	}
	return certs[0]
}

// kubeDirs returns where the Kubernetes programs may be.
func (r renderer) kubeDirs(s settings.Result, steps step.Set) []string {
	current, _ := r.root.Resolve(release.Kubernetes.Current()) // then it is not among them
	for _, wanted := range release.Wanted(s.Settings) {
		if wanted.Store == release.Kubernetes {
			return []string{wanted.Dir()}
		}
	}
	switch {
	case !steps.Has(step.Release) && s.Given("SERVER_BINARY_TAR_URL") && r.root.Exists(current):
		return []string{current}
	case s.Software.BinDir != "":
		return []string{s.Software.BinDir}
	}
	return append(facts.BinDirs(), current)
}

// render plans a generation's input. Bad input is a problem.List, which comes with as much as was found out.
func (r renderer) render(ctx context.Context, st *state.State, g state.Generation) (rendering, error) {
	r.written = st.Node.Version
	resolved := r.resolve(ctx, g.Input, g.Steps)
	out := rendering{Input: render.Input{Result: resolved, Steps: g.Steps, Now: r.Clock.Now()}}
	if err := out.Problems.Err(); err != nil {
		return out, err
	}
	if out.Raw == nil || len(out.Missing) > 0 {
		return out, errors.New("the stored input is incomplete")
	}
	out.Fleet.GivesTurns = out.Fleet.GivesTurns || st.GivesTurns
	out.releases = release.Wanted(out.Settings)
	if err := r.findDisks(ctx, &out); err != nil {
		return out, err
	}
	if err := r.findHost(ctx, st, &out); err != nil {
		return out, err
	}
	p, problems := render.Plan(out.Input)
	out.Problems = slices.Concat(out.Problems, problems, r.checkNamedFiles(out, p)).Sorted()
	if err := out.Problems.Err(); err != nil {
		return out, err
	}
	var links []plan.File
	for _, wanted := range out.releases {
		links = append(links, wanted.Links(r.root)...)
	}
	p.Files = slices.Concat(out.layout.Files(), links, p.Files)
	p.Datastore.Fit, out.plan = out.data.Etcd.Fit(), p
	return out, nil
}

func (r renderer) findDisks(ctx context.Context, out *rendering) (err error) {
	if !out.Steps.Has(step.Disks) {
		return nil
	}
	if err := disks.Settle(ctx, r.root, out.Settings); err != nil {
		return err
	}
	out.layout, err = disks.Find(r.root, out.Settings)
	return err
}

// binDirs returns where the programs that are not Kubernetes' may be.
func (r rendering) binDirs() []string {
	if r.Settings == nil || r.Software.BinDir == "" {
		return facts.BinDirs()
	}
	return slices.Insert(facts.BinDirs(), 0, r.Software.BinDir)
}

func (r renderer) findHost(ctx context.Context, st *state.State, out *rendering) error {
	if !out.Steps.Has(step.Services) {
		return nil
	}
	out.Host = r.Host.Facts()
	dirs := out.binDirs()
	image, lost, err := store.ImageFile(r.root, st, plan.ContainerdConfig)
	if err == nil {
		out.Host.Containerd, err = facts.Containerd(r.root, node.ImageConfig(image, lost), out.Node.Containerd, dirs)
		out.Host.Containerd.Lost = lost
	}
	if err != nil {
		return err
	}
	r.findPrograms(out, dirs)
	r.findPlugins(out)
	out.Host.CredentialProviders = facts.CredentialProviders(r.root, dirs...)
	err = r.findStored(st, out)
	r.findEtcd(ctx, out)
	return err
}

// buildsOf returns those that a plan's programs have now.
func (r renderer) buildsOf(p *plan.Plan) map[string]string {
	builds := map[string]string{}
	if p != nil {
		for _, u := range p.Units {
			builds[u.Program] = r.builds.Of(r.root, u.Program)
		}
	}
	return builds
}
