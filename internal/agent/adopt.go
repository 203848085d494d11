package agent

import (
	"context"
	"maps"
	"slices"

	"nodeagent/internal/host/files"
	"nodeagent/internal/plan"
	"nodeagent/internal/plan/step"
	"nodeagent/internal/state"
)

// adopt returns the plan of a current generation that the first release made,
// which stored only its input. The files are read from the host, and the rest is
// as that input renders now. It is nil if the input no longer renders.
func (r renderer) adopt(ctx context.Context, st *state.State, g state.Generation) *plan.Plan {
	rendered, err := r.render(ctx, st, g)
	if err != nil {
		return nil
	}
	p := *rendered.plan
	p.Files, p.Node.Version = nil, st.Node.Version
	for _, f := range rendered.plan.Files {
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
	return &p
}

// asWritten reads a file, unless it has drifted: the agent writes its state
// after its files, so one that is newer than the state is somebody's edit.
func (r renderer) asWritten(path string) (*state.Original, bool) {
	saved, savedErr := r.root.Stat(state.Path)
	info, err := r.root.Lstat(path)
	if err != nil || savedErr != nil || info.ModTime().After(saved.ModTime()) {
		return nil, false
	}
	f, _, err := files.Inspect(r.root, path)
	return f, err == nil && f != nil
}
