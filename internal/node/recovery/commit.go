package recovery

import (
	"context"
	"path"
	"strings"

	"nodeagent/internal/host/files"
	"nodeagent/internal/plan"
	"nodeagent/internal/plan/step"
	"nodeagent/internal/render/node"
	"nodeagent/internal/state"
	"nodeagent/internal/units"
)

// Commit writes a batch of files and the state in one transaction, and has systemd read the units among them.
// The caller holds the lock.
func (s *Store) Commit(ctx context.Context, st *state.State, batch files.Batch) error {
	if err := files.Commit(s.root, st, batch); err != nil {
		return err
	}
	ctx = context.WithoutCancel(ctx)
	// If restarts are pending, an earlier run may have been killed before its reload.
	if len(st.Pending) > 0 && len(batch.Changes) == 0 && batch.Steps.Has(step.Services) {
		return s.units.Reload(ctx)
	}
	var changed []string
	for _, c := range batch.Changes {
		if rest, ok := strings.CutPrefix(c.Path, plan.UnitDir+"/"); ok && c.Path != units.Path(node.ContainerdOrder) {
			unit, _, _ := strings.Cut(rest, ".d/")
			changed = append(changed, path.Base(unit))
		}
	}
	return s.units.Refresh(ctx, changed...)
}

// Withdraw removes the files of some steps, and puts back the image's files that they replaced.
func (s *Store) Withdraw(ctx context.Context, st *state.State, steps step.Set) error {
	changes, err := files.Compare(s.root, st, steps, nil)
	if err != nil {
		return err
	}
	return s.Commit(ctx, st, files.Batch{Steps: steps, Changes: changes})
}
