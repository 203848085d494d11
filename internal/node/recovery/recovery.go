// Package recovery opens the stored state. It finishes an interrupted transaction, rebuilds a corrupt state, discards
// the state of a machine that this one was cloned from, and migrates what older releases stored. It touches the
// agent's own files, and stops and reloads units.
package recovery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"go.uber.org/zap"

	"nodeagent/internal/host/facts"
	"nodeagent/internal/host/files"
	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/logging"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/node/inventory"
	"nodeagent/internal/policy"
	"nodeagent/internal/state"
	"nodeagent/internal/state/store"
)

// Units is the part of systemd that the store needs.
type Units interface {
	Stop(ctx context.Context, name string) error
	Reload(ctx context.Context) error
	Refresh(ctx context.Context, names ...string) error
}

// Store opens one host's state. Its methods that only read are safe for concurrent use.
type Store struct {
	log       *zap.Logger
	once      *logging.Once
	root      rootfs.FS
	units     Units
	inventory inventory.Inventory

	self atomic.Pointer[state.Node]
}

// New returns the store of the host at root.
func New(log *zap.Logger, once *logging.Once, root rootfs.FS, units Units, inv inventory.Inventory) *Store {
	return &Store{log: log, once: once, root: root, units: units, inventory: inv}
}

// Peek reads the state without the lock. It returns an empty state in place of a corrupt one.
func (s *Store) Peek() (*state.State, error) {
	st, err := store.Load(s.root)
	if errors.Is(err, state.ErrCorrupt) {
		return st, nil
	}
	return st, err
}

// Self returns who this host is to its cluster, or a zero Node if it has not been configured.
// While the state is unreadable, Self returns its last answer.
func (s *Store) Self() state.Node {
	if st, err := s.Peek(); err == nil && st.Node.Name != "" && !s.isForeign(st, cloud.Input{}) {
		s.self.Store(&st.Node)
	}
	return *cmp.Or(s.self.Load(), &state.Node{})
}

// Foresee returns the state that Open would return, and changes nothing.
// foreign is true if Open would discard the state on disk.
func (s *Store) Foresee(ctx context.Context, in cloud.Input) (st *state.State, foreign bool, err error) {
	st, err = store.Load(s.root)
	if errors.Is(err, state.ErrCorrupt) {
		err = s.rebuild(ctx, st)
	}
	if err != nil {
		return nil, false, err
	}
	foreign = s.isForeign(st, in)
	if foreign {
		st = disowned(st)
	}
	s.claim(st, in)
	return st, foreign, nil
}

// Open returns the state, repaired, migrated and belonging to this machine. The caller holds the lock.
func (s *Store) Open(ctx context.Context, in cloud.Input) (*state.State, error) {
	if err := s.FinishTransaction(ctx); err != nil {
		return nil, err
	}
	for _, fault := range store.Mend(s.root) {
		s.once.Warn(fault.Error(), nil)
	}
	st, err := store.Load(s.root)
	if errors.Is(err, state.ErrCorrupt) {
		err = s.replaceCorrupt(ctx, st)
	}
	switch {
	case err != nil:
	case s.isUndecided(st, in):
		s.once.Warn("by the firmware, the state here belongs to another machine; "+
			"nothing starts until the cloud has said whether this is the same instance", nil)
		err = fmt.Errorf("%w that is known to be this machine's", policy.ErrNoGeneration)
	case s.isForeign(st, in):
		err = s.disown(ctx, st)
	}
	if err != nil {
		return nil, err
	}
	s.claim(st, in)
	return st, s.migrate(ctx, st)
}

// migrate stores a plan with a current generation that the first release wrote.
func (s *Store) migrate(ctx context.Context, st *state.State) error {
	g, err := store.Generation(s.root, st.Current)
	if err != nil || g.Plan != nil {
		return nil //nolint:nilerr // The loop reports an unreadable generation if it needs that one.
	}
	var final bool
	if g.Plan, final = s.inventory.Adopt(ctx, st, g); !final {
		return nil
	}
	for _, f := range store.WithSpares(g.File()) {
		if err := store.Put(s.root, f); err != nil {
			return fmt.Errorf("migrating generation %d: %w", g.Number, err)
		}
	}
	return nil
}

// Generation returns the current generation of a state. If Open has not migrated that generation, Generation does so
// in memory. The plan is nil only if the first release wrote the generation, and its input no longer renders.
func (s *Store) Generation(ctx context.Context, st *state.State) (state.Generation, error) {
	g, err := store.Generation(s.root, st.Current)
	if err == nil && g.Plan == nil {
		g.Plan, _ = s.inventory.Adopt(ctx, st, g)
	}
	return g, err
}

// Current returns the generation in use as it is stored, or nil if this machine has none.
func (s *Store) Current() *state.Generation {
	st, err := s.Peek()
	if err != nil || (s.isForeign(st, cloud.Input{}) && !s.isUndecided(st, cloud.Input{})) {
		return nil
	}
	g, err := store.Generation(s.root, st.Current)
	if err != nil {
		return nil
	}
	return &g
}

// IsNew reports whether an input is neither in use nor held.
func (s *Store) IsNew(in cloud.Input) bool {
	st, err := s.Peek()
	return err != nil || s.isForeign(st, in) || policy.IsNew(st, s.Current(), in)
}

// FinishTransaction completes or discards a change of files that was interrupted.
func (s *Store) FinishTransaction(ctx context.Context) error {
	finished, err := files.Recover(s.root)
	if !finished || err != nil {
		return err
	}
	s.log.Warn("finished a change that had been interrupted")
	return s.units.Reload(ctx) // systemd may have read a mix of old and new units.
}

// CheckOwner returns an error if the firmware says that the state belongs to another machine.
// An unreadable state is no reason to keep the node down, so it passes.
func (s *Store) CheckOwner() error {
	if st, err := s.Peek(); err == nil && s.isForeign(st, cloud.Input{}) {
		return errors.New("this configuration belongs to the machine that the image was made from; " +
			"nothing starts until nodeagent boot has replaced it, or has heard that this is the same instance")
	}
	return nil
}

func (s *Store) claim(st *state.State, in cloud.Input) {
	st.Machine, st.Instance = cmp.Or(facts.MachineID(s.root), st.Machine), cmp.Or(in.Instance.ID, st.Instance)
}

func (s *Store) isForeign(st *state.State, in cloud.Input) bool {
	return st.Current != 0 && st.Differs(state.Identity{Machine: facts.MachineID(s.root), Instance: in.Instance.ID})
}

// isUndecided reports whether the firmware says that this is another machine, and the cloud has not been asked yet.
func (s *Store) isUndecided(st *state.State, in cloud.Input) bool {
	return in.Documents == nil && st.Instance != "" && s.isForeign(st, in)
}
