// Package plan is what a host should look like, as data. It does no I/O.
package plan

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	"nodeagent/internal/plan/step"
)

// Plan is all that the host should have. It can be applied without the input that it was rendered from.
type Plan struct {
	Files   []File
	Units   []Unit
	Objects []Object
	Addons  Addons
	// Modules and Sysctls are what the files ask of the kernel at the next boot.
	Modules []string
	Sysctls map[string]string
	// Renew is when a certificate in it is first due for renewal, if one is.
	Renew time.Time
	// Basis sums up the addresses and keys that the plan was rendered for. On another it would not work.
	Basis string

	Node      Node
	Datastore Datastore
	Tools     Tools
	// Invariants are a master's.
	Invariants Invariants
	// ScriptLimit is the time that the user's script has, or 0 if there is none.
	ScriptLimit time.Duration
}

// Addons are the manifests that a master fetches.
type Addons struct {
	// URLs may have secrets in them.
	URLs []string
	// Prune deletes what has left them.
	Prune bool
}

// Node is what the host is to its cluster.
type Node struct {
	Name    string
	Master  bool
	Version string
	// Networked says that the agent gives pods a network, without which the Node cannot be Ready.
	Networked bool
	PodRange  []string
	Labels    map[string]string
	Taints    []Taint
	// Expected is NUM_NODES.
	Expected int
	// Successor is the VM's providerID if it attaches the master's volume. While it holds that, no earlier one serves.
	Successor    string
	Dependencies Dependencies
	Fleet        Fleet
}

// Fleet is how a host takes changes among others, and when it drains.
type Fleet struct {
	Pool string
	// Limit is ROLLOUT_MAX_UNAVAILABLE, or "".
	Limit string
	Soak  time.Duration

	DrainForUpgrade, DrainOnInterruption bool
	DrainTimeout                         time.Duration
	// Hook is the one to complete after a drain for a notice.
	Hook string
}

// Taint keeps pods off the Node.
type Taint struct{ Key, Value, Effect string }

// Datastore is where a master keeps the cluster's data.
type Datastore struct {
	// Data is etcd's directory, and Log its write-ahead log. Both are empty where the host runs no etcd.
	Data, Log string
	// VersionFile records which release last served the data.
	VersionFile string
	BackupDir   string
	BackupsKept int
	// Bucket is the folder that also gets each snapshot, or "". Hours and Days say which it keeps.
	Bucket      string
	Hours, Days int
	// Shared says that other masters may serve the same cluster.
	Shared bool
	// Self is this master among the Members of an etcd that has several.
	Self    string
	Members []string
	// Fit are the programs that may run on the data as it was when the plan was rendered, if that is known.
	Fit []string
}

// Tools say how the agent reaches containerd, the kubelet and the firewall.
type Tools struct {
	Ctr, Nft                         string
	ContainerdSocket, ContainerdRoot string
	// Pause is the pause image, or "" if containerd is left to its default.
	Pause string
	// CgroupParent suits containerd's cgroup driver.
	CgroupParent string
	// KubeletAddress is where the kubelet serves logs and exec, or "" if it does not.
	KubeletAddress string
}

// Stage orders the starting of units, each when it can succeed.
type Stage string

// The stages, in their order. A generation stores their names.
const (
	// Base needs nothing but the host.
	Base Stage = "base"
	// Control needs an API server that is ready.
	Control Stage = "control"
	// Join needs a control plane that can sign certificates, and the images.
	Join Stage = "join"
	// Registered needs the Node to exist.
	Registered Stage = "registered"
)

// Unit is a systemd service that must be running.
type Unit struct {
	Name  string
	Stage Stage
	// Roots are the files from which its inputs are found.
	Roots []string
	// Probe is a URL on this host that answers 200 while the unit is well.
	Probe string
	// Program is what it runs, and Build tells that from another build at the same
	// path. Like its files, they are its inputs. Build is empty if it is not known.
	Program, Build string
}

// Action is a change that is not a file, such as a download, in words.
type Action struct {
	Step step.Step `json:"step"`
	What string    `json:"what"`
}

// Add puts in files of the step services.
func (p *Plan) Add(files ...File) { p.Files = append(p.Files, InStep(step.Services, files...)...) }

// File returns the file at path.
func (p *Plan) File(path string) (File, bool) {
	if i := slices.IndexFunc(p.Files, func(f File) bool { return f.Path == path }); i >= 0 {
		return p.Files[i], true
	}
	return File{}, false
}

// Inputs returns the files that a unit reads: its roots, the files of the plan
// that those name, and so on. So no builder can forget to list one.
func (p *Plan) Inputs(u Unit) []string {
	inputs := slices.Clone(u.Roots)
	for i := 0; i < len(inputs); i++ {
		reader, _ := p.File(inputs[i])
		for _, f := range p.Files {
			if f.Link == "" && !slices.Contains(inputs, f.Path) && bytes.Contains(reader.Data, []byte(f.Path)) {
				inputs = append(inputs, f.Path)
			}
		}
	}
	return inputs
}

// Readers returns the units that have any of the files among their inputs.
func (p *Plan) Readers(paths []string) []string {
	if len(paths) == 0 {
		return nil
	}
	var names []string
	for _, u := range p.Units {
		if slices.ContainsFunc(p.Inputs(u), func(input string) bool { return slices.Contains(paths, input) }) {
			names = append(names, u.Name)
		}
	}
	return names
}

// Unit returns the unit of that name, or a zero one.
func (p *Plan) Unit(name string) Unit {
	if i := slices.Index(p.UnitNames(), name); i >= 0 {
		return p.Units[i]
	}
	return Unit{}
}

// VerifiesKubelets reports whether the plan has an API server that does.
func (p *Plan) VerifiesKubelets() bool {
	_, planned := p.File(KubeletCA)
	return planned
}

// UnitNames returns the units in the order of the plan.
func (p *Plan) UnitNames() []string {
	var names []string
	for _, u := range p.Units {
		names = append(names, u.Name)
	}
	return names
}

// Digest differs between two plans if going from one to the other would be a change to these steps.
// A renewed certificate is none, and nor are the disks or the files that outlive a plan, which no rollback takes back.
func (p *Plan) Digest(steps step.Set) string {
	var lines []string
	for _, f := range p.Files {
		if steps.Has(f.Step) && f.Step != step.Disks && !f.Keep {
			lines = append(lines, f.identity())
		}
	}
	if steps.Has(step.Services) {
		for _, u := range p.Units {
			lines = append(lines, u.Name+" "+u.Build)
		}
	}
	slices.Sort(lines)
	return fmt.Sprintf("%x", sha256.Sum256([]byte(strings.Join(lines, "\n"))))
}
