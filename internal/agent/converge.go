package agent

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"nodeagent/internal/apply/hostfiles"
	"nodeagent/internal/apply/release"
	"nodeagent/internal/plan"
	"nodeagent/internal/plan/step"
	"nodeagent/internal/render/node"
	"nodeagent/internal/state"
	"nodeagent/internal/units"
	"nodeagent/internal/verify/status"
)

// move is one attempt to bring the host to a generation.
type move struct {
	st *state.State
	// to has the number 0 if it is new.
	to state.Generation
	// desired, if it is set, has been built already.
	desired *desired
	// fresh says that the input differs from the current generation's.
	fresh bool
	// back says that this is a rollback, which is not put on trial, and
	// forced that it must happen whatever the rules for upgrades say.
	back, forced bool
	rejected     *state.Rejection
	// stored says that the input is from the state, and metadata may have newer.
	stored bool
	// turn says that the other masters wait for this one, and failed that its trial has.
	turn, failed bool
}

// ErrHeld says that the document was rolled back before, and was not tried again.
var ErrHeld = errors.New("the node stays on its last good generation until the document changes")

// Converge brings the host to checked input. The caller holds the lock.
func (a *Agent) Converge(ctx context.Context, in Checked) error {
	st, err := a.load(ctx, in.Snapshot)
	if err != nil {
		return err
	}
	m := &move{st: st, to: state.Generation{Snapshot: in.Snapshot, Steps: a.Steps}, fresh: true}
	if bytes.Equal(in.state, content(*st)) {
		m.desired = in.desired
	}
	held := a.aim(m)
	if m.fresh {
		clear(a.warned)
	}
	if err := a.attempt(ctx, m); err != nil || !held {
		return err
	}
	if m.rejected.Reason == "" {
		a.warn(m.rejected.String())
		return nil
	}
	return fmt.Errorf("%s; %w", m.rejected, ErrHeld)
}

// aim points a move at the current generation, if its input is that one's or
// has been rolled back. It reports the latter.
func (a *Agent) aim(m *move) (held bool) {
	current, err := state.LoadGeneration(a.Root, m.st.Current)
	snap := m.to.Snapshot
	switch {
	case err != nil || !a.Steps.Has(step.Services): // without the current one there is nothing to compare with
	case m.st.Rejected != nil && m.st.Rejected.Fingerprint == snap.Fingerprint():
		current.Snapshot.Instance, current.Snapshot.Endpoint = snap.Instance, snap.Endpoint
		m.to, m.fresh, m.desired, m.rejected = current, false, nil, m.st.Rejected
		return true
	case current.Snapshot.Fingerprint() == snap.Fingerprint() && current.Snapshot.Pinned == nil:
		m.to.Number, m.to.Time, m.fresh = current.Number, current.Time, false
	}
	return false
}

// ErrNoGeneration says that nothing has been applied yet.
var ErrNoGeneration = errors.New("no generation has been applied")

// Restore brings the host back to its current generation, with no metadata. The
// caller holds the lock.
func (a *Agent) Restore(ctx context.Context) error {
	st, g, err := a.loadCurrent(ctx)
	if err != nil {
		return err
	}
	return a.attempt(ctx, &move{st: st, to: g, rejected: st.Rejected, stored: true})
}

// attempt makes a move, and takes it back if it fails its trial.
func (a *Agent) attempt(ctx context.Context, m *move) (err error) {
	defer a.setBusy(false)
	defer func() { a.endTurn(ctx, m, err) }()
	m.turn = m.st.Trial != nil
	a.Status.Update(func(r *status.Record) { r.State = status.Applying })
	err = a.reach(ctx, m)
	if failed, ok := errors.AsType[trialError](err); ok {
		m.failed = true
		return a.takeBack(ctx, m, failed.error)
	}
	return err
}

func (a *Agent) reach(ctx context.Context, m *move) (err error) {
	d := m.desired
	if d == nil {
		if d, err = a.build(ctx, m.st, m.to); err != nil {
			return err
		}
	}
	if err := a.checkIdentity(m.st, d); err != nil {
		return err
	}
	if d, err = a.provision(ctx, m, d); err != nil {
		return err
	}
	a.warnOf(d.Problems)
	// The last four steps change their files together, so that no unit ever sees a mix.
	steps := slices.DeleteFunc(slices.Clone(d.steps), func(s step.Step) bool { return s == step.Disks })
	if len(steps) == 0 {
		return nil
	}
	if a.step = steps[0]; steps.Has(step.Services) {
		a.step = step.Services
	}
	if err := a.commit(ctx, m, d, steps); err != nil {
		return err
	}
	if steps.Has(step.Services) {
		if err := a.runServices(ctx, m, d); err != nil {
			return err
		}
	}
	if err := a.pruneReleases(d); err != nil {
		return err
	}
	return a.runScript(ctx, d)
}

// commit writes the files of the steps, and with them the generation.
func (a *Agent) commit(ctx context.Context, m *move, d *desired, steps step.Set) error {
	changes, err := hostfiles.Compare(a.Root, m.st, steps, d.plan.Files)
	if err != nil {
		return err
	}
	next, batch := *m.st, hostfiles.Batch{Files: d.plan.Files, Steps: steps, Changes: changes}
	if steps.Has(step.Services) {
		if a.Root.Live() {
			if err := a.prepareChange(ctx, m, d, changes, &next); err != nil {
				return err
			}
		}
		if err := a.recordGeneration(m, d, &next, &batch); err != nil {
			return err
		}
	}
	a.setBusy(true)
	if len(changes) > 0 {
		a.inProgress()
	}
	if err := a.write(ctx, &next, batch); err != nil {
		return err
	}
	*m.st = next
	a.Status.Mark("files written")
	a.logChanges(m, d, changes)
	a.watch(m.st, d)
	return nil
}

// write commits a batch, and has systemd read the units among it.
func (a *Agent) write(ctx context.Context, st *state.State, batch hostfiles.Batch) error {
	if err := hostfiles.Commit(a.Root, st, batch); err != nil || !a.Root.Live() {
		return err
	}
	ctx = context.WithoutCancel(ctx)
	// With units pending, an earlier run may have been killed before its reload.
	if len(st.Pending) > 0 && len(batch.Changes) == 0 && batch.Steps.Has(step.Services) {
		return a.Systemd.Reload(ctx)
	}
	var changed []string
	for _, c := range batch.Changes {
		if rest, ok := strings.CutPrefix(c.Path, plan.UnitDir+"/"); ok && c.Path != units.Path(node.ContainerdOrder) {
			unit, _, _ := strings.Cut(rest, ".d/")
			changed = append(changed, path.Base(unit))
		}
	}
	return a.Systemd.Refresh(ctx, changed...)
}

// recordGeneration numbers the move's generation, and puts it in the batch if it is not stored as it is.
func (a *Agent) recordGeneration(m *move, d *desired, next *state.State, batch *hostfiles.Batch) error {
	numbers, err := state.Generations(a.Root)
	if err != nil {
		return err
	}
	if m.to.Number == 0 {
		m.to.Number, m.to.Time = slices.Max(append([]int{m.st.Current}, numbers...))+1, time.Now().UTC()
		numbers = append(numbers, m.to.Number)
	}
	file := m.to.File()
	if stored, _ := a.Root.ReadFile(file.Path); !bytes.Equal(stored, file.Data) { // one that cannot be read is rewritten
		batch.Records = append(batch.Records, file)
	}
	// The oldest go, but not the one to fall back on.
	needed := append([]int{m.to.Number, m.st.Current}, m.st.Good[max(len(m.st.Good)-1, 0):]...)
	if next.Trial != nil {
		needed = append(needed, next.Trial.Previous)
	}
	for _, n := range numbers {
		if len(numbers)-len(batch.Forget) > state.Kept && !slices.Contains(needed, n) {
			batch.Forget = append(batch.Forget, state.GenerationPath(n))
			next.Good = slices.DeleteFunc(slices.Clone(next.Good), func(good int) bool { return good == n })
		}
	}
	if m.back {
		next.Trial = nil
		next.Good = slices.DeleteFunc(slices.Clone(next.Good), func(good int) bool { return good > m.to.Number })
	}
	if next.Born.IsZero() {
		next.Born = m.to.Time
	}
	next.Current, next.Node, next.Rejected = m.to.Number, d.node(), m.rejected
	if !a.Root.Live() { // nothing will be started, so there is no more to prove
		next.MarkGood()
	}
	return nil
}

func (a *Agent) logChanges(m *move, d *desired, changes []hostfiles.Change) {
	switch {
	case len(changes) == 0:
	case !m.fresh && !m.back && len(changes) <= len(d.plan.Files):
		for _, c := range changes {
			a.Log.Info("restored " + c.Path + ": " + c.Summary())
		}
	case d.steps.Has(step.Services):
		a.Log.Info(fmt.Sprintf("wrote generation %d", m.to.Number), zap.Int("files", len(changes)), zap.String("input", m.to.Snapshot.Fingerprint()[:12]))
	default:
		a.Log.Info("wrote the files", zap.Int("files", len(changes)))
	}
}

func (a *Agent) pruneReleases(d *desired) error {
	if len(d.releases) == 0 {
		return nil
	}
	unit, _ := a.Root.ReadFile(units.Path(plan.Kubelet)) // then it names none
	return errors.Join(release.Kubernetes.Prune(a.Root, string(unit)), release.CNI.Prune(a.Root, ""))
}
