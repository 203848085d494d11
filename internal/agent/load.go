package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"nodeagent/internal/apply/hostfiles"
	"nodeagent/internal/gather/host"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/plan"
	"nodeagent/internal/plan/step"
	"nodeagent/internal/render/master"
	"nodeagent/internal/state"
)

// load returns the state, whole and this machine's own. The caller holds the lock.
func (a *Agent) load(ctx context.Context, snap cloud.Snapshot) (*state.State, error) {
	if err := a.recover(ctx); err != nil {
		return nil, err
	}
	st, err := state.Load(a.Root)
	if errors.Is(err, state.ErrCorrupt) {
		err = a.rebuild(ctx, st)
	}
	if err == nil && a.isForeign(st, snap) {
		err = a.disown(ctx, st)
	}
	if err != nil {
		return nil, err
	}
	st.Machine, st.Instance = cmp.Or(host.MachineID(a.Root), st.Machine), cmp.Or(snap.Instance.ID, st.Instance)
	return st, nil
}

func (a *Agent) loadCurrent(ctx context.Context) (*state.State, state.Generation, error) {
	st, err := a.load(ctx, cloud.Snapshot{})
	if err != nil {
		return nil, state.Generation{}, err
	}
	if st.Current == 0 {
		return nil, state.Generation{}, ErrNoGeneration
	}
	g, err := state.LoadGeneration(a.Root, st.Current)
	if err != nil {
		err = fmt.Errorf("%w that can be read: %w", ErrNoGeneration, err)
	}
	return st, g, err
}

// Current returns the generation in use, if this machine has one.
func (a *Agent) Current() (g state.Generation, good, ok bool) {
	st, err := a.peek()
	if err != nil || a.isForeign(st, cloud.Snapshot{}) {
		return g, false, false
	}
	g, err = state.LoadGeneration(a.Root, st.Current)
	return g, len(st.Good) > 0, err == nil
}

// IsNews reports whether a snapshot is neither in use nor held back.
func (a *Agent) IsNews(snap cloud.Snapshot) bool {
	st, err := a.peek()
	if err != nil || a.isForeign(st, snap) {
		return true
	}
	m := &move{st: st, to: state.Generation{Snapshot: snap}, fresh: true}
	a.aim(m)
	return m.fresh
}

func (a *Agent) recover(ctx context.Context) error {
	finished, err := hostfiles.Recover(a.Root)
	if finished && err == nil {
		a.Log.Warn("finished a change that had been interrupted")
		if a.Root.Live() { // systemd may have read a mix
			return a.Systemd.Reload(ctx)
		}
	}
	return err
}

// Guard finishes an interrupted change, and fails if the state is another
// machine's. Every unit requires it.
func (a *Agent) Guard(ctx context.Context) error {
	if err := a.recover(ctx); err != nil {
		return err
	}
	if st, err := a.peek(); err == nil && a.isForeign(st, cloud.Snapshot{}) {
		return errors.New("this configuration belongs to the machine that the image was made from; nothing starts until nodeagent boot has replaced it")
	}
	return nil
}

func (a *Agent) isForeign(st *state.State, snap cloud.Snapshot) bool {
	differ := func(stored, own string) bool { return stored != "" && own != "" && stored != own }
	return st.Current != 0 && (differ(st.Machine, host.MachineID(a.Root)) || differ(st.Instance, snap.Instance.ID))
}

// disown removes another machine's identity from this one. Its etcd data is
// set aside, with the keys, and the master disk is left alone.
func (a *Agent) disown(ctx context.Context, st *state.State) error {
	a.Log.Warn("the state here belongs to another machine, as in a cloned image; it is not used")
	if err := a.stopUnits(ctx, st); err != nil {
		return err
	}
	home, suffix := master.HomeOn(false), ".foreign-"+time.Now().UTC().Format("20060102T150405")
	if a.hasData(home) {
		a.Log.Warn("its etcd data is kept as " + home.Data + suffix + ", and the keys as " + home.Keys + suffix)
		if err := errors.Join(a.keepKeys(home), a.Root.Rename(home.Keys, home.Keys+suffix), a.Root.Rename(home.Data, home.Data+suffix)); err != nil {
			return err
		}
	}
	for _, path := range []string{home.Keys, plan.KubeletPKIDir, plan.KubeletKubeconfig, state.GenerationsDir, state.PausedPath} {
		if err := a.Root.RemoveAll(path); err != nil {
			return err
		}
	}
	*st = state.State{Format: state.Format, Files: st.Files, Dirs: st.Dirs}
	return a.withdraw(ctx, st, step.Set{step.Disks, step.Services, step.Script})
}

// withdraw removes the files of some steps, and puts back those that they replaced.
func (a *Agent) withdraw(ctx context.Context, st *state.State, steps step.Set) error {
	changes, err := hostfiles.Compare(a.Root, st, steps, nil)
	if err != nil {
		return err
	}
	return a.write(ctx, st, hostfiles.Batch{Steps: steps, Changes: changes})
}

// stopUnits stops all but containerd, which is the image's.
func (a *Agent) stopUnits(ctx context.Context, st *state.State) error {
	for _, name := range slices.Backward(st.Node.Names()) {
		if name != plan.Containerd && a.Root.Live() {
			if err := a.Systemd.Stop(ctx, name); err != nil {
				return err
			}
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
