package inventory

import (
	"context"
	"maps"
	"slices"
	"strings"

	"nodeagent/internal/host/files"
	"nodeagent/internal/plan"
	"nodeagent/internal/plan/step"
	"nodeagent/internal/state"
	"nodeagent/internal/units"
)

// Adopt reconstructs the plan of a current generation that the first release wrote, which stored only its input.
// It reads the files from the host, and takes the rest from how that input renders now. It returns nil if the input
// no longer renders. final is false while the master disk is not mounted, because the keys on it are then missing.
func (r Inventory) Adopt(ctx context.Context, st *state.State, g state.Generation) (_ *plan.Plan, final bool) {
	rendered, err := r.Render(ctx, st, g)
	if err != nil {
		return nil, false
	}
	p := *rendered.Plan
	p.Files, p.Node.Version = nil, st.Node.Version
	for _, f := range rendered.Plan.Files {
		_, owned := st.Files[f.Path]
		switch {
		case f.Keep || f.Issued != "" || f.Step == step.Disks:
			p.Files = append(p.Files, f)
		case owned || st.Rebuilt:
			if written, ok := r.asWritten(f.Path); ok {
				f.Data, f.Link = written.Data, written.Link
			}
			p.Files = append(p.Files, f)
		}
	}
	for _, path := range slices.Sorted(maps.Keys(st.Files)) {
		owned := st.Files[path]
		s := step.Step(owned.Step)
		if _, planned := p.File(path); planned || owned.Keep || s == step.Disks || !g.Steps.Has(s) {
			continue
		}
		if f, ok := r.asWritten(path); ok {
			p.Files = append(p.Files,
				plan.File{Path: path, Step: s, Mode: f.Mode, Data: f.Data, Link: f.Link, Stale: owned.Stale})
		}
	}
	dropUnwrittenController(&p)
	home := rendered.Stored.Home
	return &p, home.Mount == "" || r.root.Exists(home.Keys)
}

// dropUnwrittenController removes the controller and its certificate from a plan that lacks the controller's unit
// file. Every master renders a controller now, but the first release wrote none.
func dropUnwrittenController(p *plan.Plan) {
	if _, written := p.File(units.Path(plan.ControllerUnit)); written {
		return
	}
	p.Units = slices.DeleteFunc(slices.Clone(p.Units), func(u plan.Unit) bool { return u.Name == plan.ControllerUnit })
	p.Files = slices.DeleteFunc(p.Files, func(f plan.File) bool {
		return strings.HasPrefix(f.Path, plan.PKIDir+"/"+plan.ControllerPairName+".")
	})
}

// asWritten reads a file, unless it has drifted: the agent writes its state
// after its files, so one that is newer than the state is somebody's edit.
func (r Inventory) asWritten(path string) (*state.Original, bool) {
	saved, savedErr := r.root.Stat(state.Path)
	info, err := r.root.Lstat(path)
	if err != nil || savedErr != nil || info.ModTime().After(saved.ModTime()) {
		return nil, false
	}
	f, _, err := files.Inspect(r.root, path)
	return f, err == nil && f != nil
}
