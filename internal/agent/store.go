package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"nodeagent/internal/apply/etcd"
	"nodeagent/internal/apply/hostfiles"
	"nodeagent/internal/plan"
	"nodeagent/internal/render/master"
	"nodeagent/internal/text/problem"
	"nodeagent/internal/units"
)

// enterEtcd waits, on a blank master among several, until its etcd may start.
// Like metadata, the other masters are awaited for ever.
func (a *Agent) enterEtcd(ctx context.Context, d *desired) error {
	e := d.Control.Etcd
	if e.Self == "" || a.Root.Exists(d.stored.Log()) {
		return nil
	}
	a.setBusy(false)
	// An earlier permit may no longer be true.
	if err := errors.Join(a.Root.Remove(master.EtcdPermit), a.Systemd.Stop(ctx, plan.APIServer), a.Systemd.Stop(ctx, plan.Etcd)); err != nil {
		return err
	}
	if a.Root.Exists(d.stored.Log()) { // it was just starting
		return nil
	}
	return etcd.Enter(ctx, a.Log, e.Self, e.Members)
}

// backups returns nil for a host that runs no etcd.
func (d *desired) backups() *etcd.Backups {
	e := d.Control.Etcd
	if !d.Master || len(e.Servers) > 0 {
		return nil
	}
	return &etcd.Backups{Data: d.stored.Data, Dir: cmp.Or(e.BackupDir, d.stored.Backups), Kept: e.BackupsKept}
}

// needsBackup reports whether changes give existing data another etcd or another API server.
func (d *desired) needsBackup(changes []hostfiles.Change) bool {
	return d.backups() != nil && d.stored.HasData && (touches(changes, units.Path(plan.Etcd)) || touches(changes, d.stored.VersionFile()))
}

func touches(changes []hostfiles.Change, path string) bool {
	return slices.ContainsFunc(changes, func(c hostfiles.Change) bool { return c.Path == path })
}

func (a *Agent) backUpBefore(ctx context.Context, m *move, d *desired, changes []hostfiles.Change) error {
	if m.forced || !d.needsBackup(changes) {
		return nil
	}
	store, err := a.Systemd.State(ctx, plan.Etcd)
	name := ""
	if err == nil {
		name, err = d.backups().Take(ctx, d.Name, etcd.BeforeChange, store.Running())
	}
	switch {
	case err == nil:
		a.Log.Info("backed up etcd to " + name)
	case touches(changes, d.stored.VersionFile()) || (store.Running() && m.fresh):
		return fmt.Errorf("the change is not applied, since etcd cannot be backed up first: %w", err)
	default: // refusing would only keep a master down
		a.warn("etcd is not backed up: " + err.Error())
	}
	return nil
}

// BackUp takes a snapshot of this master's etcd, and returns its path.
func (a *Agent) BackUp(ctx context.Context) (string, error) {
	st, err := a.peek()
	if err != nil {
		return "", err
	}
	if st.Node.Backups == nil || !a.Root.Live() {
		return "", problem.New(problem.Place{}, "backup runs on a master that has booted and has its own etcd, and this host is none")
	}
	return st.Node.Backups.Take(ctx, st.Node.Name, etcd.Regular, true)
}
