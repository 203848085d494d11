package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"nodeagent/internal/host/facts"
	"nodeagent/internal/host/files"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/plan"
	"nodeagent/internal/plan/step"
	"nodeagent/internal/policy"
	"nodeagent/internal/render/master"
	"nodeagent/internal/state"
	"nodeagent/internal/state/store"
)

// peek reads the state without the lock. A corrupt one is blank.
func (a *Agent) peek() (*state.State, error) {
	st, err := store.Load(a.Root)
	if errors.Is(err, state.ErrCorrupt) {
		return st, nil
	}
	return st, err
}

// foresee returns the state as load would, and changes nothing. foreign says that load would discard it.
func (a *Agent) foresee(ctx context.Context, snap cloud.Input) (st *state.State, foreign bool, err error) {
	st, err = store.Load(a.Root)
	if errors.Is(err, state.ErrCorrupt) {
		err = a.rebuild(ctx, st)
	}
	if err != nil {
		return nil, false, err
	}
	foreign = a.isForeign(st, snap)
	if foreign {
		st = disowned(st)
	}
	a.claim(st, snap)
	return st, foreign, nil
}

// load returns the state, whole and this machine's own. The caller holds the lock.
func (a *Agent) load(ctx context.Context, snap cloud.Input) (*state.State, error) {
	if err := a.recover(ctx); err != nil {
		return nil, err
	}
	for _, fault := range store.Mend(a.Root) {
		a.warn(fault.Error())
	}
	st, err := store.Load(a.Root)
	if errors.Is(err, state.ErrCorrupt) {
		err = a.replaceCorrupt(ctx, st)
	}
	switch {
	case err != nil:
	case a.isUndecided(st, snap):
		a.warn("by the firmware, the state here belongs to another machine; " +
			"nothing starts until the cloud has said whether this is the same instance")
		err = fmt.Errorf("%w that is known to be this machine's", policy.ErrNoGeneration)
	case a.isForeign(st, snap):
		err = a.disown(ctx, st)
	}
	if err != nil {
		return nil, err
	}
	a.claim(st, snap)
	return st, nil
}

func (a *Agent) claim(st *state.State, snap cloud.Input) {
	st.Machine, st.Instance = cmp.Or(facts.MachineID(a.Root), st.Machine), cmp.Or(snap.Instance.ID, st.Instance)
}

// Current returns the generation in use, or nil if this machine has none.
func (a *Agent) Current() *state.Generation {
	st, err := a.peek()
	if err != nil || (a.isForeign(st, cloud.Input{}) && !a.isUndecided(st, cloud.Input{})) {
		return nil
	}
	g, err := store.Generation(a.Root, st.Current)
	if err != nil {
		return nil
	}
	return &g
}

// IsNew reports whether a snapshot is neither in use nor held.
func (a *Agent) IsNew(snap cloud.Input) bool {
	st, err := a.peek()
	return err != nil || a.isForeign(st, snap) || policy.IsNew(st, a.Current(), snap)
}

func (a *Agent) recover(ctx context.Context) error {
	finished, err := files.Recover(a.Root)
	if !finished || err != nil {
		return err
	}
	a.Log.Warn("finished a change that had been interrupted")
	return a.Units.Reload(ctx) // systemd may have read a mix
}

// Guard finishes an interrupted change, and fails if the state may be another
// machine's. Every unit requires it, so it runs once at each boot of the machine.
func (a *Agent) Guard(ctx context.Context) error {
	if err := a.recover(ctx); err != nil {
		return err
	}
	st, err := a.peek()
	if err != nil {
		return nil //nolint:nilerr // a state that cannot be read is no reason to keep the node down
	}
	if a.isForeign(st, cloud.Input{}) {
		return errors.New("this configuration belongs to the machine that the image was made from; " +
			"nothing starts until nodeagent boot has replaced it, or has heard that this is the same instance")
	}
	a.confirmRanges(ctx, st.Node)
	return nil
}

func (a *Agent) isForeign(st *state.State, snap cloud.Input) bool {
	return st.Current != 0 && st.Differs(state.Identity{Machine: facts.MachineID(a.Root), Instance: snap.Instance.ID})
}

// isUndecided reports whether the firmware says that this is another machine, and the cloud has yet to be asked.
func (a *Agent) isUndecided(st *state.State, snap cloud.Input) bool {
	return snap.Documents == nil && st.Instance != "" && a.isForeign(st, snap)
}

// disowned returns what is kept of another machine's state: which files are the agent's.
func disowned(st *state.State) *state.State {
	return &state.State{Format: state.Format, Files: st.Files, Dirs: st.Dirs}
}

// disown removes another machine's identity from this one. etcd's data and keys stay,
// since they belong to a cluster and not to a machine, and the rules say whether that is this one.
func (a *Agent) disown(ctx context.Context, st *state.State) error {
	a.Log.Warn("the state here belongs to another machine, as in a cloned image; it is not used")
	if err := a.stopUnits(ctx, st); err != nil {
		return err
	}
	doomed := []string{
		plan.KubeletPKIDir, plan.KubeletKubeconfig, state.RegistrationPath, state.PausedPath, state.UploadsPath,
		state.GenerationsDir, state.SparePath(state.GenerationsDir),
		state.PartialPath, state.SparePath(state.PartialPath),
	}
	if home := master.HomeOn(false); !isInhabited(a.Root, home) {
		doomed = append(doomed, home.Keys)
	} else if err := a.leaveHome(st, home); err != nil {
		return err
	}
	for _, path := range doomed {
		if err := a.Root.RemoveAll(path); err != nil {
			return err
		}
	}
	*st = *disowned(st)
	return a.withdraw(ctx, st, step.Set{step.Disks, step.Services, step.Script})
}

// leaveHome puts beside the data all that was known of it.
func (a *Agent) leaveHome(st *state.State, home master.Home) error {
	if err := a.keepKeys(home); err != nil || a.Root.Exists(home.ClusterIdentityFile()) {
		return err
	}
	return store.Put(a.Root, state.ClusterIdentity{Identity: st.Identity}.File(home.ClusterIdentityFile()))
}

// withdraw removes the files of some steps, and puts back those that they replaced.
func (a *Agent) withdraw(ctx context.Context, st *state.State, steps step.Set) error {
	changes, err := files.Compare(a.Root, st, steps, nil)
	if err != nil {
		return err
	}
	return a.commit(ctx, st, files.Batch{Steps: steps, Changes: changes})
}

// stopUnits stops all but containerd, which is the image's.
func (a *Agent) stopUnits(ctx context.Context, st *state.State) error {
	for _, name := range slices.Backward(st.Node.Names()) {
		if name == plan.Containerd {
			continue
		}
		if err := a.Units.Stop(ctx, name); err != nil {
			return err
		}
	}
	return nil
}

// keepKeys copies the keys that open etcd's data to its side, wherever they came from.
func (a *Agent) keepKeys(home master.Home) error {
	if err := a.Root.MkdirAll(home.Keys, 0o700); err != nil {
		return err
	}
	for _, name := range master.LastingKeys() {
		data, err := a.Root.ReadOptional(plan.PKIDir + "/" + name)
		if err == nil && data != nil {
			err = a.Root.WriteFile(home.Keys+"/"+name, data, 0o600)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
