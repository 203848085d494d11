package agent

import (
	"context"
	"errors"
	"strings"
	"sync"

	"nodeagent/internal/await"
	"nodeagent/internal/etcd"
	"nodeagent/internal/plan"
	"nodeagent/internal/state"
	"nodeagent/internal/state/store"
)

// readyEtcd returns what must come before etcd may start: the rest of a restore, and
// a blank member's wait for the other masters, which like metadata are awaited for ever.
func (j *job) readyEtcd() []action {
	d, steps := j.target.Plan.Datastore, j.decision.Data
	switch {
	case j.asked.Data.Restoring:
		return []action{onHost(says("put the restored data in place"), j.finishRestore)}
	case j.asked.Data.Moved && !j.asked.NoData && d.Self != "":
		return []action{onHost(nil, j.rejoinIfOutlived)}
	case !j.asked.NoData || steps.Restore:
		return nil
	case d.Self == "" && steps.Bootstrap:
		return []action{onHost(nil, func(context.Context) error { return j.Root.Remove(state.ServedPath) })}
	case d.Self == "": // its disk is not mounted, so nothing is known of its data
		return nil
	}
	enter := func(ctx context.Context) error {
		if err := j.stopBlank(ctx); err != nil || j.Root.Exists(d.Log) { // it may have been just starting
			return err
		}
		own := etcd.Blank{Members: d.Members, Memory: steps.Memory}
		_, err := j.enterUnless(ctx, own, j.bucketIsBack)
		return err
	}
	return []action{onHost(says("found or join etcd with "+strings.Join(d.Members, ", ")), enter)}
}

func (j *job) rejoinIfOutlived(ctx context.Context) error {
	d := j.target.Plan.Datastore
	if unit, err := j.unit(ctx, plan.Etcd); err != nil || unit.Running() {
		return err
	}
	answers, err := j.Etcd.Ask(ctx, d.Members)
	if err != nil || !etcd.GoesOnWithout(d.Self, answers) {
		return err
	}
	if err := j.stepAside(ctx, "this disk is from another VM, and the other masters have gone on"); err != nil {
		return err
	}
	_, err = j.Etcd.Enter(ctx, d.Self, etcd.Blank{Members: d.Members, Memory: "its disk has held this cluster"})
	return err
}

// stepAside stops etcd, and renames any data that it has.
func (j *job) stepAside(ctx context.Context, why string) error {
	if err := j.stopBlank(ctx); err != nil {
		return err
	}
	kept, err := j.store().StepAside(j.Clock.Now())
	if kept != "" && err == nil {
		j.Log.Warn(why + "; the data that was here is kept as " + kept)
	}
	return err
}

// stopBlank keeps etcd from starting, also on an earlier permit, which may no longer be true.
func (j *job) stopBlank(ctx context.Context) error {
	j.watcher.setBusy(false)
	return errors.Join(j.Root.Remove(plan.EtcdStartMarker), j.stopControlPlane(ctx))
}

// finishRestore may be cut short anywhere, and begun again.
func (j *job) finishRestore(ctx context.Context) error {
	files, d := j.store(), j.target.Plan.Datastore
	ticket, _ := files.Restoring()
	served := j.readLineage(j.lineagePath()).Serving(j.state, j.target.Plan.Invariants)
	err := store.Put(j.Root, served.File(state.ServedPath)) // from here on etcd's unit cannot start blank
	if ticket.Request != "" {
		err = errors.Join(err, files.Record(j.restoredNote(ticket.Request)))
	}
	if err != nil {
		return err
	}
	if err := j.stepAside(ctx, "restoring"); err != nil {
		return err
	}
	course := etcd.Restore
	if d.Self != "" {
		own := etcd.Blank{Members: d.Members, Restore: &ticket}
		course, err = j.enterUnless(ctx, own, func(context.Context) bool { return j.hasArrived(ticket) })
	}
	if err == nil && course == etcd.Restore {
		j.Log.Info("putting the snapshot's data in place")
		err = files.Place()
	}
	if err != nil {
		return err
	}
	return files.EndRestore()
}

// errAgain has a job decide again, as when a snapshot has arrived.
var errAgain = errors.New("the cluster's data is not what the plan went by")

// enterUnless waits for the other masters, and meanwhile for news that changes what this one tells them.
func (j *job) enterUnless(ctx context.Context, own etcd.Blank, news func(context.Context) bool) (etcd.Course, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	var looking sync.WaitGroup
	defer looking.Wait()
	defer cancel(nil)
	looking.Go(func() {
		for await.Sleep(ctx, await.Beat) {
			if news(ctx) {
				cancel(errAgain)
			}
		}
	})
	course, err := j.Etcd.Enter(ctx, j.target.Plan.Datastore.Self, own)
	if err != nil && errors.Is(context.Cause(ctx), errAgain) {
		err = errAgain
	}
	return course, err
}
