package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"nodeagent/internal/etcd"
	"nodeagent/internal/plan"
	"nodeagent/internal/plan/step"
	"nodeagent/internal/policy"
	"nodeagent/internal/render/master"
	"nodeagent/internal/state"
	"nodeagent/internal/state/store"
)

// storeOf returns the files of a master's data. Its Data is empty where the host runs no etcd.
func (a *Agent) storeOf(p *plan.Plan) etcd.Store {
	d := p.Datastore
	return etcd.Store{
		Root: a.Root, Data: d.Data, Keys: path.Dir(d.VersionFile), Backups: d.BackupDir,
		Kept: d.BackupsKept, Prefix: p.Invariants.EtcdPrefix(),
	}
}

func (j *job) store() etcd.Store { return j.storeOf(j.target.Plan) }

// lineagePath is where a master's plan has its lineage.
func (j *job) lineagePath() string { return master.Home{Keys: j.store().Keys}.ClusterIdentityFile() }

func (a *Agent) readLineage(path string) state.ClusterIdentity {
	data, _ := a.Root.ReadFile(path) // then it says nothing
	return state.ParseClusterIdentity(data)
}

// note returns the record that a request of the document's has acted here. Masters may share a backup directory.
func (j *job) note(variable, request string) string {
	return strings.Join([]string{variable, request, j.target.Plan.Datastore.Self}, " ")
}

func (j *job) restoredNote(request string) string { return j.note(restoreVariable, request) }
func (j *job) afreshNote(word string) string      { return j.note(afreshVariable, word) }

// findData adds what the rules need to know of a master's data.
func (j *job) findData(s *policy.Situation) {
	s.Data = j.rendered.data
	files, home := j.store(), j.rendered.Stored.Home
	if files.Data == "" {
		return
	}
	s.NoData = !j.Root.Exists(j.target.Plan.Datastore.Log)
	toMount := j.Live && j.target.Steps.Has(step.Disks) && (j.disks.Layout == nil || len(j.disks.Mount) > 0)
	s.Unmounted = home.Mount != "" && toMount && !j.Root.Exists(home.Keys)
	ticket, restoring := files.Restoring()
	if restoring {
		s.Data.Restoring, s.Data.Begun, s.Data.Arrived = true, ticket.Request, j.hasArrived(ticket)
	}
	if s.Input == nil {
		return
	}
	e := s.Input.Control.Etcd
	if e.Restore != "" && !files.Recorded(j.restoredNote(e.Restore)) {
		s.Data.Restore = e.Restore
	}
	lost := s.NoData || s.Data.Unreadable != nil
	if e.NewCluster != "" && !files.Recorded(j.afreshNote(e.NewCluster)) && (!lost || !j.hasCopySince(e.NewCluster)) {
		s.Data.NewCluster = e.NewCluster
	}
}

// hasArrived reports whether the snapshot is here that a restore was begun without.
func (j *job) hasArrived(t etcd.Ticket) bool {
	if j.rendered.plan == nil || t.Snapshot != "" {
		return false
	}
	e := j.rendered.Control.Etcd
	return e.Restore == t.Request && j.Root.Exists(e.Snapshot())
}

// hasCopySince reports whether a snapshot shows that a cluster has run with this ETCD_START_AFRESH in its document.
func (j *job) hasCopySince(word string) bool {
	copies, _ := j.store().Copies() // then memory says so
	return slices.ContainsFunc(copies, func(name string) bool {
		contents, _ := j.store().Read(name) // then it shows nothing
		return contents.NewCluster == plan.NewClusterMark(word)
	})
}

// memory returns what shows a blank master that its cluster has existed, or "".
func (j *job) memory() string {
	files, keys := j.store(), j.asked.Keys()
	copies, err := files.Copies()
	if err != nil {
		return "it cannot tell whether it has a snapshot: " + err.Error()
	}
	doubtful := ""
	for _, name := range copies {
		contents, err := files.Read(name)
		if err == nil && contents.Cluster != "" && keys.Own(contents) {
			return "it has this cluster's " + name
		} else if err != nil && path.Ext(name) == ".db" {
			doubtful = cmp.Or(doubtful, "it has "+name+", which cannot be read and may be this cluster's")
		}
	}
	if j.bucket.text != "" {
		return j.bucket.text
	}
	served := slices.Concat(j.readLineage(j.lineagePath()).Authorities, j.readLineage(state.ServedPath).Authorities)
	known := slices.ContainsFunc(served, func(id string) bool { return slices.Contains(keys.Authorities, id) })
	// The first release left no lineage, but a state that has the Node's labels has seen a cluster.
	if known || (len(served) == 0 && j.state.Node.Backups != nil && j.state.Labels != nil) {
		return "it has served this cluster before"
	}
	return doubtful
}

// backupsNote tells reset where the snapshots are, on a master that waits and may have no generation to say so.
// It has their directory, and on a second line their bucket.
func (a *Agent) backupsNote() string { return store.RunDir(a.Root) + "/backups" }

func (j *job) noteBackups() {
	places := j.store().Backups + "\n" + j.target.Plan.Datastore.Bucket
	if err := j.Root.WriteFile(j.backupsNote(), []byte(places), 0o600); err != nil {
		j.warn(err.Error())
	}
}

// settleData returns the steps that come before a plan can be rendered for a master's data.
func (j *job) settleData() []action {
	steps := j.decision.Data
	var actions []action
	for _, home := range steps.SetAside {
		actions = append(actions, action{
			step: step.Services, need: says("set aside the data of another cluster or machine in " + home.Data),
			do: func(ctx context.Context) error { return j.setAside(ctx, home) },
		})
	}
	if steps.NewCluster {
		actions = append(actions, onHost(says("start afresh, with an empty cluster"), j.startAfresh))
	}
	if steps.Restore {
		actions = append(actions,
			onHost(says("restore "+cmp.Or(steps.Snapshot, "the snapshot that another master has")), j.stageRestore))
	}
	if steps.Abandon {
		abandon := func(context.Context) error { return j.store().EndRestore() }
		actions = append(actions, onHost(says("give up the restore of "+j.asked.Data.Begun), abandon))
	}
	if steps.Done != "" {
		actions = append(actions, j.noting(j.afreshNote(steps.Done)))
	}
	if steps.Restored {
		actions = append(actions, onHost(nil, func(context.Context) error {
			j.Log.Warn("nothing is restored, because this value of ETCD_RESTORE has acted before; " +
				"remove it, or run nodeagent restore to restore the same snapshot again")
			return j.store().Record(j.restoredNote(j.asked.Data.Restore))
		}))
	}
	return actions
}

func (j *job) noting(note string) action {
	return onHost(nil, func(context.Context) error { return j.store().Record(note) })
}

func (j *job) setAside(ctx context.Context, home master.Home) error {
	if err := j.stopControlPlane(ctx); err != nil {
		return err
	}
	names, err := etcd.Store{Root: j.Root, Data: home.Data, Keys: home.Keys}.SetAside(j.Clock.Now())
	if len(names) > 0 {
		j.Log.Warn("this disk came with etcd data that is not this master's; it is kept as " +
			strings.Join(names, ", with its keys in "))
	}
	return err
}

// stopControlPlane stops the API server before etcd, without which its stop takes a minute.
func (j *job) stopControlPlane(ctx context.Context) error {
	for _, name := range []string{plan.Scheduler, plan.ControllerManager, plan.APIServer, plan.Etcd} {
		if slices.Contains(j.state.Node.Names(), name) {
			if err := j.Units.Stop(ctx, name); err != nil {
				return err
			}
		}
	}
	return nil
}

// startAfresh forgets the cluster whose data this master has lost. It deletes no data.
func (j *job) startAfresh(ctx context.Context) error {
	j.Log.Warn("starting afresh, as ETCD_START_AFRESH asks")
	j.request.Force = true // there is no cluster to ask, or to take a turn in
	if err := j.stepAside(ctx, "starting afresh"); err != nil {
		return err
	}
	if j.target.Plan.Datastore.Bucket != "" {
		if err := j.store().Record(j.bucketDismissal()); err != nil {
			return err
		}
	}
	return errors.Join(j.store().EndRestore(), j.store().Dismiss(j.asked.Keys().Own),
		j.Root.Remove(j.lineagePath()), j.Root.Remove(state.ServedPath), j.forgetObjects())
}

// forgetObjects has all that the agent keeps in the cluster put there anew.
func (j *job) forgetObjects() error {
	j.state.Labels, j.state.Addons, j.state.LeftAddons = nil, "", nil
	return errors.Join(j.Root.Remove(state.UploadsPath), store.Save(j.Root, j.state))
}

// noteServing records beside the data, and on the boot disk, that this cluster has been served here.
func (s *starter) noteServing() error {
	if s.plan.Invariants.Authority == "" {
		return nil
	}
	lineage := s.readLineage(s.lineagePath()).Serving(s.state, s.plan.Invariants)
	err := store.Put(s.Root, lineage.File(s.lineagePath()))
	if s.plan.Datastore.Data != "" {
		err = errors.Join(err, store.Put(s.Root, lineage.File(state.ServedPath)), s.store().Forget(s.bucketDismissal()))
	}
	if err != nil { // a full disk must not keep the rest of the control plane down
		s.warn(fmt.Sprintf("which cluster this master serves is not recorded yet: %v", err))
	}
	return nil
}
