package agent

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"nodeagent/internal/await"
	"nodeagent/internal/config/settings"
	"nodeagent/internal/etcd"
	"nodeagent/internal/host/facts"
	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/node/outcome"
	"nodeagent/internal/plan/step"
	"nodeagent/internal/policy"
	"nodeagent/internal/source/fetch"
	"nodeagent/internal/state"
	"nodeagent/internal/state/store"
)

// errHandedOver ends a job whose restore the daemon is to finish.
var errHandedOver = errors.New("the restore is staged")

// Restore puts a snapshot in place of etcd's data, once it has passed the checks and confirm has
// no objection. handedOver says that the daemon finishes it, when the other masters have got as far.
func (a *Agent) Restore(ctx context.Context, snapshot string, confirm func() error) (handedOver bool, err error) {
	ctx = await.Observe(ctx, a.Observe)
	a.Steps = step.All()
	defer a.dropSnapshot()
	r, err := a.restoreRequest(ctx, snapshot)
	if err != nil {
		return false, err
	}
	check := a.newJob(r)
	if err := check.assess(ctx); err != nil {
		return false, err
	}
	if err := check.decide(ctx); err != nil {
		return false, err
	}
	if !a.Live {
		return false, errors.New("the snapshot has passed the checks, but under --root nothing is restored")
	}
	if _, err := check.restoreTool(); err != nil {
		return false, err
	}
	if err := confirm(); err != nil {
		return false, err
	}
	j := a.newJob(r)
	j.handOver = check.target.Plan.Datastore.Self != "" && store.Daemon(a.Root) != 0 && !a.Root.Exists(state.PausedPath)
	o := a.runLocked(ctx, j)
	if errors.Is(o.Err, errHandedOver) {
		return true, nil
	}
	if o.Result == outcome.Held { // a document that is held says nothing of the restore
		return false, nil
	}
	return false, a.Report(ctx, o).Err
}

// restoreRequest keeps to the generation in use. A master without data applies no
// document, so it takes the newest, which may have the keys that the snapshot needs.
func (a *Agent) restoreRequest(ctx context.Context, snapshot string) (r policy.Request, err error) {
	r = policy.Request{Intent: policy.Repair, Restore: snapshot, Force: a.Force}
	if a.Current() != nil {
		j := a.newJob(r)
		_ = j.assess(ctx) // the caller does that again
		blank := j.target.Plan == nil || j.situation().NoData
		if !blank || (a.Source.Empty() && a.KubeEnv == "") {
			return r, nil
		}
	}
	r.Intent = policy.Apply
	r.Input, err = a.Gatherer().Await(ctx)
	return r, err
}

// snapshotFile returns where the snapshot that is asked for is on this machine.
func (j *job) snapshotFile(ctx context.Context) (string, error) {
	switch name := j.asked.SnapshotPath(); {
	case settings.InBucket(name):
		return j.fetchSnapshot(ctx, name)
	case j.request.Restore != "":
		return name, nil
	default:
		return j.Root.Path(name)
	}
}

func (j *job) inspectSnapshot(ctx context.Context) (snap policy.Snapshot) {
	file, err := j.snapshotFile(ctx)
	if err == nil {
		snap.Contents, _, err = j.store().Inspect(file)
	}
	snap.Err, snap.Absent = err, rootfs.Absent(err) && !errors.Is(err, errDownload)
	snap.Outage = errors.Is(err, errDownload) && !errors.Is(err, fetch.ErrNotFound)
	j.findEarlierRestores(ctx, &snap)
	return snap
}

// restoreTool prefers one that came with the etcd which is to serve the snapshot.
func (j *job) restoreTool() (string, error) {
	places := [][]string{j.rendered.binDirs()}
	if snap := j.asked.Snapshot; snap != nil {
		program, _ := j.rendered.data.Etcd.For(snap.Contents).Choose() // the rules have had their say
		dir, _ := path.Split(program.Path)
		places = slices.Insert(places, 0, []string{dir})
	}
	for _, dirs := range places {
		for _, name := range etcd.RestoreTools() {
			if tool := facts.Find(j.Root, name, dirs...); tool != "" {
				return tool, nil
			}
		}
	}
	return "", fmt.Errorf("nothing is restored, since this host has neither %s; bake one into the image",
		strings.Join(etcd.RestoreTools(), " nor "))
}

// stageRestore builds the new data beside the old, which it leaves as it is.
func (j *job) stageRestore(ctx context.Context) (err error) {
	var ticket etcd.Ticket
	if j.request.Restore == "" {
		ticket.Request = j.rendered.Control.Etcd.Restore
	}
	var file, tool string
	if j.decision.Data.Snapshot != "" {
		j.Log.Info("unpacking " + j.decision.Data.Snapshot)
		file, _ = j.snapshotFile(ctx) // it has been read
		_, id, inspectErr := j.store().Inspect(file)
		tool, err = j.restoreTool()
		if err := errors.Join(inspectErr, err); err != nil {
			return err
		}
		ticket.Snapshot = id
	}
	j.watcher.setBusy(true)
	defer j.watcher.setBusy(false)
	err = j.store().Stage(ticket, file, j.asked.Snapshot.History, j.Clock.Now(), func(db, dir string) error {
		return j.Etcd.Unpack(ctx, tool, j.target.Plan.Datastore.Self, db, dir)
	})
	if err != nil {
		return fmt.Errorf("nothing is restored, and the data is as it was: %w", err)
	}
	j.request.Restore = ""
	if request := j.asked.Data.Restore; request != "" { // a restore by hand also answers the document's request
		err = j.store().Record(j.restoredNote(request))
	}
	for _, mark := range j.asked.Snapshot.History {
		err = errors.Join(err, j.store().Record(j.note(actedNote, mark)))
	}
	if err := errors.Join(err, j.forgetObjects()); err != nil || !j.handOver {
		return err
	}
	return errHandedOver
}
