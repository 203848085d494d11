package agent

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"nodeagent/internal/apply/etcd"
	"nodeagent/internal/plan"
	"nodeagent/internal/reconcile"
	"nodeagent/internal/render/master"
	"nodeagent/internal/state"
)

// enterEtcd waits, on a blank master among several, until its etcd may start.
// Like metadata, the other masters are awaited for ever.
func (j *job) enterEtcd() []action {
	d := j.target.Plan.Datastore
	need := func(context.Context) (string, error) {
		if d.Self == "" || j.Root.Exists(d.Log) {
			return "", nil
		}
		return "found or join etcd with " + strings.Join(d.Members, ", "), nil
	}
	return []action{onHost(need, func(ctx context.Context) error {
		j.watcher.setBusy(false)
		// An earlier permit may no longer be true.
		err := errors.Join(
			j.Root.Remove(master.EtcdPermit), j.Units.Stop(ctx, plan.APIServer), j.Units.Stop(ctx, plan.Etcd))
		if err != nil || j.Root.Exists(d.Log) { // it may have been just starting
			return err
		}
		return j.Etcd.Enter(ctx, d.Self, d.Members)
	})}
}

func (j *job) backUp() []action {
	if j.decision.Backup == reconcile.NoBackup {
		return nil
	}
	node := state.NodeOf(j.target.Plan)
	return []action{onHost(says("back up etcd to "+node.Backups.Dir), func(ctx context.Context) error {
		unit, err := j.unit(ctx, plan.Etcd)
		name := ""
		if err == nil {
			name, err = j.Etcd.BackUp(ctx, *node.Backups, node.Name, etcd.BeforeChange, unit.Running())
		}
		switch {
		case err == nil:
			j.Log.Info("backed up etcd to " + name)
		case j.decision.Backup == reconcile.RequireBackup:
			return fmt.Errorf("the change is not applied, since etcd cannot be backed up first: %w", err)
		default:
			j.warn("etcd is not backed up: " + err.Error())
		}
		return nil
	})}
}

// BackUp takes a snapshot of this master's etcd, and returns its path.
func (a *Agent) BackUp(ctx context.Context) (string, error) {
	st, err := a.peek()
	if err != nil {
		return "", err
	}
	if st.Node.Backups == nil {
		return "", errNoEtcd()
	}
	return a.Etcd.BackUp(ctx, *st.Node.Backups, st.Node.Name, etcd.Regular, true)
}
