package recovery

import (
	"context"
	"fmt"
	"math"
	"slices"

	"go.uber.org/zap"

	"nodeagent/internal/host/files"
	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/policy"
	"nodeagent/internal/state"
	"nodeagent/internal/state/store"
)

// replaceCorrupt sets a corrupt state aside, and stores its spare copy or the one that rebuild makes.
func (s *Store) replaceCorrupt(ctx context.Context, st *state.State) error {
	aside := state.Path + ".corrupt"
	s.log.Warn(fmt.Sprintf("%v; what there is of it is kept as %s, and it is rebuilt", state.ErrCorrupt, aside),
		zap.String("path", aside))
	if err := s.rebuild(ctx, st); err != nil {
		return err
	}
	if err := s.root.Rename(state.Path, aside); err != nil && !rootfs.Absent(err) {
		return err
	}
	return store.Save(s.root, st)
}

// rebuild fills in an empty state from the stored generation that is nearest to
// the files on disk. Without that, the next document could change anything, and at once.
func (s *Store) rebuild(ctx context.Context, st *state.State) error {
	if st.Current != 0 || !st.Rebuilt { // The spare copy was readable.
		return nil
	}
	numbers, err := store.Generations(s.root)
	if err != nil {
		return err
	}
	var nearest, newest *state.Generation
	var good []int
	least := math.MaxInt
	for _, number := range slices.Backward(numbers) {
		g, differences, err := s.compareStored(ctx, st, number)
		if err != nil { // The generation is corrupt too, or this host can no longer run it.
			continue
		}
		if newest == nil {
			newest = &g
		}
		if g.Failed {
			continue
		}
		good = slices.Insert(good, 0, number)
		if differences < least {
			nearest, least = &g, differences
		}
	}
	if nearest != nil {
		policy.Rebuild(st, *nearest, *newest, good)
	}
	return nil
}

// compareStored returns a generation, with a plan, and the number of files in which the host differs from it.
func (s *Store) compareStored(ctx context.Context, st *state.State, number int) (state.Generation, int, error) {
	g, err := store.Generation(s.root, number)
	if err != nil {
		return g, 0, err
	}
	if g.Plan == nil {
		rendered, err := s.inventory.Render(ctx, st, g)
		if err != nil {
			return g, 0, err
		}
		g.Plan = rendered.Plan
	}
	changes, err := files.Compare(s.root, st, g.Steps, g.Plan.Files)
	return g, len(changes), err
}
