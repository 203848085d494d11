package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"nodeagent/internal/await"
	"nodeagent/internal/etcd"
	"nodeagent/internal/plan"
	"nodeagent/internal/policy"
	"nodeagent/internal/state"
	"nodeagent/internal/state/store"
)

func (j *job) backUp() []action {
	if j.decision.Backup == policy.Needless {
		return nil
	}
	files := j.store()
	return []action{onHost(says("back up etcd to "+files.Backups), func(ctx context.Context) error {
		unit, err := j.unit(ctx, plan.Etcd)
		write, name := files.CopyDatabase, ""
		if unit.Running() {
			write = func(to io.Writer) error { return j.Etcd.Download(ctx, to) }
		}
		if err == nil {
			name, err = files.BackUp(j.target.Plan.Node.Name, policy.BeforeChange, j.Clock.Now(), write)
		}
		switch {
		case err == nil:
			j.Log.Info("backed up etcd to " + name)
			j.backedUp = true
		case j.decision.Backup == policy.Required:
			return fmt.Errorf("the change is not applied, since etcd cannot be backed up first: %w", err)
		default:
			j.warn("etcd is not backed up: " + err.Error())
		}
		return nil
	})}
}

// startUpload sees to it that neither a new bucket nor the snapshot from before a change waits for the timer.
func (s *starter) startUpload(ctx context.Context) error {
	bucket := s.plan.Datastore.Bucket
	if bucket == "" || (!s.backedUp && store.Uploads(s.Root, bucket).Newest != "") {
		return nil
	}
	if err := s.Units.Start(ctx, plan.Backup); err != nil {
		s.warn("the next snapshot waits for the timer: " + err.Error())
	}
	return nil
}

func (a *Agent) servedStore(b *state.Backups) etcd.Store {
	terms := plan.Invariants(a.readLineage(state.ServedPath).Invariants)
	return etcd.Store{Root: a.Root, Data: b.Data, Backups: b.Dir, Kept: b.Kept, Prefix: terms.EtcdPrefix()}
}

// uploadTime is how long an upload is retried, unless the caller has set a deadline.
const uploadTime = 2 * time.Minute

// BackUp takes a snapshot of this master's etcd, and returns its path, even if it has not reached the bucket.
func (a *Agent) BackUp(ctx context.Context) (string, error) {
	st, err := a.peek()
	if err != nil {
		return "", err
	}
	b := st.Node.Backups
	if b == nil || !a.Live {
		return "", errNoEtcd("backup")
	}
	name, err := a.servedStore(b).BackUp(st.Node.Name, policy.Regular, a.Clock.Now(),
		func(to io.Writer) error { return a.Etcd.Download(ctx, to) })
	switch {
	case b.Bucket == "":
		return name, err
	case name == "":
		return "", a.noteUpload(store.Uploads(a.Root, b.Bucket), fmt.Errorf("no snapshot was taken: %w", err))
	}
	_, bounded := ctx.Deadline()
	begun, pace := time.Now(), func(waited time.Duration) time.Duration { return time.Second + waited/4 }
	wait := await.Wait{Log: a.Log, What: "the snapshot to reach " + b.Bucket, Pace: pace}
	return name, errors.Join(err, wait.Until(ctx, func(ctx context.Context) error {
		switch err := a.upload(ctx, name); {
		case err == nil:
			return nil
		case !bounded && time.Since(begun) > uploadTime:
			return await.Stop(fmt.Errorf("the snapshot is kept here, but copying to the bucket failed: %w", err))
		default:
			return await.NotYet("%w", err)
		}
	}))
}

// upload goes by the generation as it is now, since a new one may mend what was wrong.
func (a *Agent) upload(ctx context.Context, snapshot string) error {
	g := a.Current()
	if g == nil || g.Plan == nil {
		return policy.ErrNoGeneration
	}
	keep := state.NodeOf(g.Plan).Backups
	if keep == nil || keep.Bucket == "" {
		return nil
	}
	web := a.remote(g.Input)
	defer web.Close()
	bucket, record := etcd.Bucket{Objects: web, Folder: keep.Bucket}, store.Uploads(a.Root, keep.Bucket)
	sent, err := a.storeOf(g.Plan).Send(ctx, bucket, g.Plan.Node.Name, snapshot, a.marksOf(g), *keep)
	if sent != nil {
		record.Newest, record.Taken = bucket.URL(sent.Name()).String(), sent.Taken
	}
	if err == nil {
		a.Log.Info("copied the snapshot to " + record.Newest)
	}
	return a.noteUpload(record, err)
}

// noteUpload records how an attempt has ended, and returns its error.
func (a *Agent) noteUpload(record state.Uploads, err error) error {
	record.Error = ""
	if err != nil {
		record.Error = oneLine(err.Error())
	}
	if fault := store.Put(a.Root, record.File()); fault != nil {
		a.warn("the status does not tell of this backup: " + fault.Error())
	}
	return err
}
