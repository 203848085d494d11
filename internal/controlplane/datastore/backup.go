package datastore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"go.uber.org/zap"

	"nodeagent/internal/await"
	"nodeagent/internal/backups"
	"nodeagent/internal/etcd/storage"
	"nodeagent/internal/logging"
	"nodeagent/internal/node/action"
	"nodeagent/internal/pki"
	"nodeagent/internal/plan"
	"nodeagent/internal/policy"
	"nodeagent/internal/render/master"
	"nodeagent/internal/state"
	"nodeagent/internal/state/store"
)

// uploadTime is how long an upload is retried, unless the caller has set a deadline.
const uploadTime = 2 * time.Minute

// BackUpFirst returns the action that takes a snapshot before a change.
func (p *Pass) BackUpFirst(need policy.Need) action.Action {
	c := p.manager.config
	return action.Change("back up etcd to "+p.files.Backups, func(ctx context.Context) error {
		running, err := p.manager.etcdRuns(ctx)
		write, name := p.files.CopyDatabase, ""
		if running {
			write = func(to io.Writer) error { return c.Etcd.Download(ctx, to) }
		}
		if err == nil {
			name, err = p.manager.takeSnapshot(p.files, p.plan.Node.Name, backups.BeforeChange, write)
		}
		switch {
		case err == nil:
			c.Log.Info("backed up etcd to "+name, zap.String("snapshot", name))
			p.backedUp = true
		case need == policy.Required:
			return fmt.Errorf("the change is not applied, since etcd cannot be backed up first: %w", err)
		default:
			c.Once.Warn("etcd is not backed up", err)
		}
		return nil
	})
}

// takeSnapshot first makes room for the snapshot, if the disk is tight.
func (m *Manager) takeSnapshot(
	files storage.Store, host string, occasion backups.Occasion, write func(io.Writer) error,
) (string, error) {
	c, keys := m.config, policy.Keys{Authorities: m.readIdentity(state.ServedPath).Authorities}
	text, _ := c.Root.ReadFile(master.EncryptionFile) // Without its keys, fewer copies count as this cluster's.
	keys.Encryption, _ = pki.ParseEncryption(text)
	deleted, err := files.MakeRoom(host, keys)
	for _, name := range deleted {
		c.Log.Warn("deleted "+name+" to make room for a snapshot", zap.String("path", name))
	}
	if err != nil {
		return "", fmt.Errorf("cannot make room for a snapshot: %w", err)
	}
	return files.BackUp(host, occasion, c.Now(), write)
}

// StartUpload returns the action that starts a backup at once if the bucket is new, or if this pass has taken
// a snapshot. Otherwise neither would reach the bucket until the timer next fired.
func (p *Pass) StartUpload() action.Action {
	c, bucket := p.manager.config, p.plan.Datastore.Bucket
	describe := func(ctx context.Context) (string, error) {
		needed := bucket != "" && (p.backedUp || store.Uploads(c.Root, bucket).Newest == "")
		return action.When(needed, "start a backup to "+bucket)(ctx)
	}
	return action.If(describe, func(ctx context.Context) error {
		if err := c.Units.Start(ctx, plan.Backup); err != nil {
			c.Once.Warn("the next snapshot waits for the timer", err)
		}
		return nil
	})
}

// BackUp takes a snapshot of this master's etcd, and copies it to the bucket if there is one.
// It returns the snapshot's path even if the copy has failed.
func (m *Manager) BackUp(ctx context.Context) (string, error) {
	c := m.config
	st, err := c.States.Peek()
	if err != nil {
		return "", err
	}
	b := st.Node.Backups
	if b == nil || !c.Live {
		return "", ErrNoEtcd("backup")
	}
	served := plan.Invariants(m.readIdentity(state.ServedPath).Invariants)
	files := storage.Store{Root: c.Root, Data: b.Data, Backups: b.Dir, Kept: b.Kept, Prefix: served.EtcdPrefix()}
	name, err := m.takeSnapshot(files, st.Node.Name, backups.Regular,
		func(to io.Writer) error { return c.Etcd.Download(ctx, to) })
	switch {
	case name == "":
		return "", m.recordUpload(store.Uploads(c.Root, b.Bucket), fmt.Errorf("%s: %w", state.NoSnapshot, err))
	case b.Bucket == "":
		return name, m.recordUpload(state.Uploads{Newest: name, Taken: c.Now().UTC()}, err)
	}
	_, bounded := ctx.Deadline()
	begun, pace := time.Now(), func(waited time.Duration) time.Duration { return time.Second + waited/4 }
	wait := await.Wait{Log: c.Log, What: "the snapshot to reach " + b.Bucket, Pace: pace}
	return name, errors.Join(err, wait.Until(ctx, func(ctx context.Context) error {
		switch err := m.upload(ctx, name); {
		case err == nil:
			return nil
		case !bounded && time.Since(begun) > uploadTime:
			return await.Stop(fmt.Errorf("the snapshot is kept here, but copying to the bucket failed: %w", err))
		default:
			return await.NotYet("%w", err)
		}
	}))
}

// upload reads the current generation at each attempt, because a new one may fix what was wrong.
func (m *Manager) upload(ctx context.Context, snapshot string) error {
	c := m.config
	g := c.States.Current()
	if g == nil || g.Plan == nil {
		return policy.ErrNoGeneration
	}
	keep := state.NodeOf(g.Plan).Backups
	if keep == nil || keep.Bucket == "" {
		return nil
	}
	remote := c.Remote(g.Input)
	defer remote.Close()
	bucket, record := storage.Bucket{Objects: remote, Folder: keep.Bucket}, store.Uploads(c.Root, keep.Bucket)
	sent, err := m.filesOf(g.Plan).Send(ctx, bucket, g.Plan.Node.Name, snapshot, m.marksOf(g), *keep)
	if sent != nil {
		record.Newest, record.Taken = bucket.URL(sent.Name()).String(), sent.Taken
	}
	if err == nil {
		c.Log.Info("copied the snapshot to "+record.Newest, zap.String("url", record.Newest))
	}
	return m.recordUpload(record, err)
}

// marksOf returns the marks for the names of a generation's uploads. From them, a later master that has only the
// document learns that its cluster has existed, and which one-time requests have acted.
func (m *Manager) marksOf(g *state.Generation) []string {
	marks := []string{backups.Mark(authorityVariable, g.Plan.Invariants.Authority)}
	e := policy.SettingsOf(g.Input, m.config.Now()).Control.Etcd
	// While a restore is unfinished, other masters may still have to act on the request.
	files := m.filesOf(g.Plan)
	acted := files.Recorded(requestRecord(restoreVariable, e.Restore, g.Plan.Datastore.Self))
	if _, unfinished := files.Restoring(); acted && !unfinished {
		marks = append(marks, backups.Mark(restoreVariable, e.Restore))
	}
	if e.NewCluster != "" {
		marks = append(marks, backups.Mark(newClusterVariable, e.NewCluster))
	}
	return marks
}

// recordUpload stores how an attempt has ended, for `status`, and returns the attempt's error.
func (m *Manager) recordUpload(record state.Uploads, err error) error {
	record.Error = ""
	if err != nil {
		record.Error = logging.OneLine(err.Error())
	}
	if fault := store.Put(m.config.Root, record.File()); fault != nil {
		m.config.Once.Warn("the status does not show this backup", fault)
	}
	return err
}
