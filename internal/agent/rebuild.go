package agent

import (
	"context"
	"fmt"
	"math"
	"slices"

	"nodeagent/internal/apply/hostfiles"
	"nodeagent/internal/state"
)

// rebuild sets a corrupt state aside, and fills in a blank one from the stored
// generation that is nearest to the files on disk. Without that, the next
// document could change anything, and at once.
func (a *Agent) rebuild(ctx context.Context, st *state.State) error {
	aside := state.Path + ".corrupt"
	a.Log.Warn(fmt.Sprintf("%v; it is kept as %s, and rebuilt", state.ErrCorrupt, aside))
	numbers, err := state.Generations(a.Root)
	if err != nil {
		return err
	}
	least, newest := math.MaxInt, ""
	for _, number := range slices.Backward(numbers) {
		g, d, changes, err := a.compareStored(ctx, st, number)
		if err != nil { // it is corrupt too, or this host can no longer run it
			continue
		}
		if newest == "" {
			newest = g.Snapshot.Fingerprint()
		}
		if len(changes) >= least {
			continue
		}
		least, st.Current, st.Good, st.Node, st.Instance, st.Rejected = len(changes), number, []int{number}, d.node(), g.Snapshot.Instance.ID, nil
		if g.Snapshot.Fingerprint() != newest {
			st.Rejected = &state.Rejection{Fingerprint: newest, Reason: "the reason was lost with the state"}
		}
	}
	if err := a.Root.Rename(state.Path, aside); err != nil {
		return err
	}
	return st.Save(a.Root)
}

func (a *Agent) compareStored(ctx context.Context, st *state.State, number int) (g state.Generation, d *desired, changes []hostfiles.Change, err error) {
	if g, err = state.LoadGeneration(a.Root, number); err != nil {
		return g, nil, nil, err
	}
	if d, err = a.build(ctx, st, g); err != nil {
		return g, nil, nil, err
	}
	changes, err = hostfiles.Compare(a.Root, st, g.Steps, d.plan.Files)
	return g, d, changes, err
}
