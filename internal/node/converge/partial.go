package converge

import (
	"slices"

	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/plan"
	"nodeagent/internal/plan/step"
	"nodeagent/internal/state"
	"nodeagent/internal/state/store"
)

// A run without the step services makes no generation. Its files are stored
// apart, so that they too can be repaired while the document is invalid.

// overlay returns the files of the wanted steps, taking each step from the last generation that has it.
// It returns nil if there are no such files.
func overlay(wanted func(step.Step) bool, generations ...state.Generation) *state.Generation {
	out := &state.Generation{Plan: &plan.Plan{}}
	for _, s := range step.All() {
		for _, g := range slices.Backward(generations) {
			if !wanted(s) || g.Plan == nil || !g.Steps.Has(s) {
				continue
			}
			out.Steps = append(out.Steps, s)
			for _, f := range g.Plan.Files {
				if f.Step == s {
					out.Plan.Files = append(out.Plan.Files, f)
				}
			}
			if s == step.Script {
				out.Plan.ScriptLimit = g.Plan.ScriptLimit
			}
			break
		}
	}
	if len(out.Plan.Files) == 0 {
		return nil
	}
	return out
}

// lastFiles returns what was last written for some steps, or nil.
func lastFiles(root rootfs.FS, current *state.Generation, steps step.Set) *state.Generation {
	partial, _ := store.Partial(root) // An unreadable record is rebuilt from the next valid document.
	generations := []state.Generation{partial}
	if current != nil {
		generations = []state.Generation{*current, partial}
	}
	return overlay(func(s step.Step) bool { return steps.Has(s) }, generations...)
}

// partialAfter returns what is to be stored apart once a target is written, or nil.
func partialAfter(root rootfs.FS, target state.Generation) *state.Generation {
	partial, _ := store.Partial(root)
	if target.Steps.Has(step.Services) {
		return overlay(func(s step.Step) bool { return !target.Steps.Has(s) }, partial)
	}
	return overlay(func(step.Step) bool { return true }, partial, target)
}
