package agent

import (
	"bytes"
	"context"
	"fmt"
	"path"
	"strings"

	"go.uber.org/zap"

	"nodeagent/internal/host/files"
	"nodeagent/internal/plan"
	"nodeagent/internal/plan/step"
	"nodeagent/internal/policy"
	"nodeagent/internal/render/node"
	"nodeagent/internal/state"
	"nodeagent/internal/state/store"
	"nodeagent/internal/units"
)

// write stores the target's files, its generation and the state in one transaction.
func (j *job) write(ctx context.Context) error {
	if err := j.askHealth(ctx); err != nil {
		return err
	}
	next := *j.state
	batch := files.Batch{Files: j.target.Plan.Files, Steps: j.writable, Changes: j.changes}
	if j.target.Steps.Has(step.Services) {
		entry, err := j.record(&batch)
		if err != nil {
			return err
		}
		next, j.target.Generation = entry.State, entry.Generation
	}
	if partial := partialAfter(j.Root, j.target.Generation); partial != nil {
		j.keep(&batch, *partial)
	} else if j.Root.Exists(state.PartialPath) {
		batch.Forget = append(batch.Forget, state.PartialPath)
	}
	j.watcher.setBusy(true)
	if len(j.changes) > 0 {
		j.inProgress()
	}
	if err := j.commit(ctx, &next, batch); err != nil {
		return err
	}
	*j.state, j.written = next, true
	j.Status.Mark("files written")
	j.logChanges()
	j.noteChange()
	j.watcher.watch(j.state, j.target.Plan, j.writable, j.rendered)
	signal(j.noticeNews)
	return nil
}

// record puts the target's generation in a batch.
func (j *job) record(batch *files.Batch) (policy.Entry, error) {
	numbers, err := store.Generations(j.Root)
	if err != nil {
		return policy.Entry{}, err
	}
	entry := policy.Record(j.state, j.target, j.decision, numbers, j.Clock.Now())
	j.keep(batch, entry.Generation)
	failed := j.target.Cause == policy.FailedVerification && j.current.Input.Documents != nil
	if (j.adopted || failed) && j.current.Number != entry.Generation.Number {
		left := *j.current
		left.Failed = failed
		j.keep(batch, left)
	}
	for _, number := range entry.Forget {
		batch.Forget = append(batch.Forget, state.GenerationPath(number))
	}
	if !j.Live { // nothing will be started, so there is no more to prove
		entry.State.Pending = j.state.Pending
		entry.State.MarkGood()
	}
	return entry, nil
}

// keep puts a generation in a batch, if it is not stored as it is.
func (j *job) keep(batch *files.Batch, g state.Generation) {
	file := g.File()
	// One that cannot be read is rewritten.
	if stored, _ := j.Root.ReadFile(file.Path); !bytes.Equal(stored, file.Data) {
		batch.Records = append(batch.Records, file)
	}
}

// commit writes a batch, and has systemd read the units among it.
func (a *Agent) commit(ctx context.Context, st *state.State, batch files.Batch) error {
	if err := files.Commit(a.Root, st, batch); err != nil {
		return err
	}
	ctx = context.WithoutCancel(ctx)
	// With units pending, an earlier run may have been killed before its reload.
	if len(st.Pending) > 0 && len(batch.Changes) == 0 && batch.Steps.Has(step.Services) {
		return a.Units.Reload(ctx)
	}
	var changed []string
	for _, c := range batch.Changes {
		if rest, ok := strings.CutPrefix(c.Path, plan.UnitDir+"/"); ok && c.Path != units.Path(node.ContainerdOrder) {
			unit, _, _ := strings.Cut(rest, ".d/")
			changed = append(changed, path.Base(unit))
		}
	}
	return a.Units.Refresh(ctx, changed...)
}

// noteChange makes the Event for what has been written. A first boot is none.
func (j *job) noteChange() {
	switch t := j.target; {
	case !j.Live || j.current == nil || !t.Steps.Has(step.Services):
	case t.Cause.GoesBack():
		held, _ := j.state.Held()
		j.RecordEvent(true, "RolledBack", fmt.Sprintf("back on generation %d; %s", t.Number, held))
	case t.Cause != policy.Drift:
		j.RecordEvent(false, "Changed", fmt.Sprintf("generation %d, of the document %s", t.Number,
			j.documentOf(t.Input).ID))
	case len(j.changes) > 0 && !j.Daemon: // which tells of its repairs itself
		j.RecordEvent(false, "Repaired", "restored "+strings.Join(files.Changed(j.changes), ", "))
	}
}

func (j *job) logChanges() {
	t, files := j.target, zap.Int("files", len(j.changes))
	wrote := fmt.Sprintf("wrote generation %d", t.Number)
	switch {
	case t.Cause == policy.Drift:
		for _, c := range j.changes {
			j.Log.Info("restored " + c.Path + ": " + c.Summary())
		}
	case t.Cause == policy.NewPlan || t.Cause == policy.NewHost:
		j.Log.Info(wrote+", as the agent, a program or the machine has changed", files)
	case len(j.changes) == 0:
	case t.Steps.Has(step.Services):
		j.Log.Info(wrote, files, zap.String("input", t.Input.Fingerprint()[:12]))
	default:
		j.Log.Info("wrote the files", files)
	}
	if len(t.Replaced) > 0 {
		j.Log.Warn(t.ReplacedText())
	}
}
