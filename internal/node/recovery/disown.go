package recovery

import (
	"context"
	"slices"

	"nodeagent/internal/node/inventory"
	"nodeagent/internal/plan"
	"nodeagent/internal/plan/step"
	"nodeagent/internal/render/master"
	"nodeagent/internal/state"
	"nodeagent/internal/state/store"
)

// disowned returns what is kept of another machine's state: the list of files that the agent owns.
func disowned(st *state.State) *state.State {
	return &state.State{Format: state.Format, Files: st.Files, Dirs: st.Dirs}
}

// disown removes another machine's identity from this one. etcd's data and keys stay, because they belong to a cluster
// and not to a machine. The policy decides later whether that is the document's cluster.
func (s *Store) disown(ctx context.Context, st *state.State) error {
	s.log.Warn("the state here belongs to another machine, as in a cloned image; it is not used")
	if err := s.StopUnits(ctx, st); err != nil {
		return err
	}
	remove := []string{
		plan.KubeletPKIDir, plan.KubeletKubeconfig, state.RegistrationPath, state.PausedPath, state.UploadsPath,
		state.GenerationsDir, state.SparePath(state.GenerationsDir),
		state.PartialPath, state.SparePath(state.PartialPath),
	}
	if home := master.HomeOn(false); !inventory.IsInhabited(s.root, home) {
		remove = append(remove, home.Keys)
	} else if err := s.leaveHome(st, home); err != nil {
		return err
	}
	for _, path := range remove {
		if err := s.root.RemoveAll(path); err != nil {
			return err
		}
	}
	*st = *disowned(st)
	return s.Withdraw(ctx, st, step.Set{step.Disks, step.Services, step.Script})
}

// leaveHome stores, beside etcd's data, its keys and which machine served it.
func (s *Store) leaveHome(st *state.State, home master.Home) error {
	if err := s.KeepKeys(home); err != nil || s.root.Exists(home.ClusterIdentityFile()) {
		return err
	}
	return store.Put(s.root, state.ClusterIdentity{Identity: st.Identity}.File(home.ClusterIdentityFile()))
}

// StopUnits stops a state's units, except containerd, which belongs to the image.
func (s *Store) StopUnits(ctx context.Context, st *state.State) error {
	for _, name := range slices.Backward(st.Node.Names()) {
		if name == plan.Containerd {
			continue
		}
		if err := s.units.Stop(ctx, name); err != nil {
			return err
		}
	}
	return nil
}

// KeepKeys copies the keys that decrypt etcd's data to the data's own directory of keys.
func (s *Store) KeepKeys(home master.Home) error {
	if err := s.root.MkdirAll(home.Keys, 0o700); err != nil {
		return err
	}
	for _, name := range master.LastingKeys() {
		data, err := s.root.ReadOptional(plan.PKIDir + "/" + name)
		if err == nil && data != nil {
			err = s.root.WriteFile(home.Keys+"/"+name, data, 0o600)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
