// Package plan is what a host should look like, as data. It does no I/O.
package plan

import (
	"bytes"
	"io/fs"
	"slices"
	"time"

	"nodeagent/internal/plan/step"
)

// File is a file or a symbolic link that the agent owns.
type File struct {
	Path string
	Step step.Step
	Mode fs.FileMode
	Data []byte
	// Link is the target, if this is a link.
	Link string
	// Keep says that the file outlives the plan: it is never pruned.
	Keep bool
	// Stale are files that another program made from this one. They are removed
	// when it changes, so that they are made again.
	Stale []string
}

// Public returns a file that anyone may read.
func Public(path string, data []byte) File { return File{Path: path, Mode: 0o644, Data: data} }

// Secret returns a file that only root may read, and that no diff shows.
func Secret(path string, data []byte) File { return File{Path: path, Mode: 0o600, Data: data} }

// Link returns a symbolic link.
func Link(path, target string) File { return File{Path: path, Link: target} }

// IsSecret reports whether a mode keeps a file from others.
func IsSecret(mode fs.FileMode) bool { return mode&0o004 == 0 }

// InStep assigns files to a step.
func InStep(s step.Step, files ...File) []File {
	for i := range files {
		files[i].Step = s
	}
	return files
}

// Stage orders the starting of units, each when it can succeed.
type Stage int

// The stages.
const (
	// Base needs nothing but the host.
	Base Stage = iota
	// Control needs an API server that is ready.
	Control
	// Join needs a control plane that can sign certificates, and the images.
	Join
	// Registered needs the Node to exist.
	Registered
)

// Unit is a systemd service that must be running.
type Unit struct {
	Name  string
	Stage Stage
	// Roots are the files from which its inputs are found.
	Roots []string
	// Probe is a URL on this host that answers 200 while the unit is well.
	Probe string
}

// Action is a change that is not a file, such as a download, in words.
type Action struct {
	Step step.Step `json:"step"`
	What string    `json:"what"`
}

// Plan is all that the host should have.
type Plan struct {
	Files   []File
	Units   []Unit
	Objects []Object
	// Modules and Sysctls are what the files ask of the kernel at the next boot.
	Modules []string
	Sysctls map[string]string
	// Renew is when a certificate in it is first due for renewal, if one is.
	Renew time.Time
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
