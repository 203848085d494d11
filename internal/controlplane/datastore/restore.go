package datastore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path"
	"slices"
	"strings"

	"go.uber.org/zap"

	"nodeagent/internal/config/settings"
	"nodeagent/internal/etcd"
	"nodeagent/internal/etcd/database"
	"nodeagent/internal/etcd/storage"
	"nodeagent/internal/host/facts"
	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/policy"
	"nodeagent/internal/source/fetch"
)

// downloaded is a snapshot from a bucket. Its file has no name, so a killed agent leaves nothing behind.
type downloaded struct {
	url  string
	file *os.File
	// inspected is what the file holds under the API server's --etcd-prefix prefix, once it has passed its checks.
	inspected *policy.Snapshot
	prefix    string
}

// errDownload marks a failure that the next attempt may not have.
var errDownload = errors.New("the snapshot cannot be fetched")

// DropDownload frees the snapshot that was downloaded for a restore, if there is one.
func (m *Manager) DropDownload() {
	if m.downloaded.file != nil {
		m.downloaded.file.Close()
	}
	m.downloaded = downloaded{}
}

// download returns a path that stays valid until another URL is downloaded, or until DropDownload.
func (p *Pass) download(ctx context.Context, from string) (string, error) {
	m := p.manager
	if m.downloaded.url != from {
		m.DropDownload()
		u, err := url.Parse(from)
		if err != nil {
			return "", err
		}
		m.config.Log.Info("fetching "+settings.Shown(u), zap.String("url", settings.Shown(u)))
		remote := m.config.Remote(p.facts.Target.Input)
		defer remote.Close()
		file, err := os.CreateTemp("/var/tmp", "nodeagent-snapshot") // /tmp may be in memory.
		if err == nil {
			m.downloaded.file = file
			err = errors.Join(os.Remove(file.Name()), remote.Download(ctx, u, file))
		}
		if err != nil {
			return "", fmt.Errorf("%w: %w", errDownload, err)
		}
		m.downloaded.url = from
	}
	// Not /proc/self, because etcd's tool opens this path too.
	return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), m.downloaded.file.Fd()), nil
}

// snapshotFile returns where on this machine the requested snapshot is.
func (p *Pass) snapshotFile(ctx context.Context) (string, error) {
	switch name := p.facts.SnapshotPath(); {
	case settings.InBucket(name):
		return p.download(ctx, name)
	case p.facts.Request.Restore != "":
		return name, nil
	default:
		return p.manager.config.Root.Path(name)
	}
}

// InspectSnapshot reads the requested snapshot, and finds whether the request has acted before.
func (p *Pass) InspectSnapshot(ctx context.Context) *policy.Snapshot {
	snap, err := p.readSnapshot(ctx)
	snap.Err, snap.Absent = err, rootfs.Absent(err) && !errors.Is(err, errDownload)
	snap.Outage = errors.Is(err, errDownload) && !errors.Is(err, fetch.ErrNotFound)
	p.findEarlierRestores(ctx, &snap)
	return &snap
}

// readSnapshot reads a download only once, since nothing can change that file.
func (p *Pass) readSnapshot(ctx context.Context) (snap policy.Snapshot, _ error) {
	file, err := p.snapshotFile(ctx)
	if err != nil {
		return snap, err
	}
	d, isDownload := &p.manager.downloaded, settings.InBucket(p.facts.SnapshotPath())
	if isDownload && d.inspected != nil && d.prefix == p.files.Prefix {
		return *d.inspected, nil
	}
	if snap.Contents, snap.ID, err = p.files.Inspect(file); isDownload && err == nil {
		d.inspected, d.prefix = new(snap), p.files.Prefix
	}
	return snap, err
}

// RestoreTool returns the binary that restores the snapshot. It prefers one that came with the etcd that will serve it.
func (p *Pass) RestoreTool() (string, error) {
	places := [][]string{p.rendered.BinDirs()}
	if snap := p.facts.Snapshot; snap != nil {
		program, _ := p.rendered.Data.Etcd.For(snap.Contents).Choose() // The policy has already refused an error.
		dir, _ := path.Split(program.Path)
		places = slices.Insert(places, 0, []string{dir})
	}
	for _, dirs := range places {
		for _, name := range etcd.RestoreTools() {
			if tool := facts.Find(p.manager.config.Root, name, dirs...); tool != "" {
				return tool, nil
			}
		}
	}
	return "", fmt.Errorf("nothing is restored, since this host has neither %s; bake one into the image",
		strings.Join(etcd.RestoreTools(), " nor "))
}

// stageRestore builds the new data beside the old, which it does not touch.
func (p *Pass) stageRestore(ctx context.Context, steps policy.DataSteps, loop Loop) (err error) {
	c, s, snapshot := p.manager.config, p.facts, steps.Snapshot
	ticket := storage.StagedRestore{From: snapshot, Without: s.Request.Without}
	if s.Request.Restore == "" {
		ticket.Request = p.rendered.Control.Etcd.Restore
	}
	if steps.Await {
		ticket.Phase = storage.Waiting
	}
	var file, tool string
	if snapshot != "" {
		c.Log.Info("unpacking "+snapshot, zap.String("snapshot", snapshot))
		file, _ = p.snapshotFile(ctx) // InspectSnapshot has already read it.
		if tool, err = p.RestoreTool(); err != nil {
			return err
		}
		ticket.Snapshot = s.Snapshot.ID
	}
	return loop.Uninterrupted(func() error {
		err := p.files.Stage(ticket, file, s.Snapshot.History, func(db, dir string) error {
			if err := c.Etcd.Unpack(ctx, tool, p.plan.Datastore.Self, db, dir); err != nil {
				return err
			}
			keys := p.rendered.Control
			return database.Rekey(storage.DatabaseIn(dir), p.files.Prefix, s.Keys().Encryption, keys.Rotation.Retired)
		})
		if err != nil {
			return fmt.Errorf("nothing is restored, and the data is as it was: %w", err)
		}
		if err := c.Root.Remove(p.guardPath()); err != nil { // The earlier cluster's nodes are welcome again.
			return err
		}
		// `nodeagent restore` also uses up the document's request.
		if request := cmp.Or(s.Data.Restore, s.Data.Begun); request != "" && ticket.Request == "" {
			return p.files.Record(p.record(restoreVariable, request))
		}
		return nil
	})
}
