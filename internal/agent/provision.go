package agent

import (
	"context"
	"fmt"
	"slices"
	"time"

	"nodeagent/internal/apply/disks"
	"nodeagent/internal/apply/hostfiles"
	"nodeagent/internal/gather/fetch"
	"nodeagent/internal/plan"
	"nodeagent/internal/plan/step"
	"nodeagent/internal/sys/await"
	"nodeagent/internal/sys/systemd"
	"nodeagent/internal/text/problem"
)

// provision runs the steps disks and release. If they did anything it plans
// again, since a master's keys are on its disk and the version comes with the release.
func (a *Agent) provision(ctx context.Context, m *move, d *desired) (*desired, error) {
	changed := false
	if d.steps.Has(step.Disks) {
		a.step = step.Disks
		var err error
		if changed, err = a.runDisks(ctx, m, d); err != nil {
			return nil, err
		}
	}
	client := fetch.New(a.Source, d.Proxy)
	defer client.Close()
	for _, r := range d.releases {
		if a.step = step.Release; r.Present(a.Root) {
			continue
		}
		changed = true
		a.inProgress()
		if err := r.Download(ctx, a.Root, client, a.Log); err != nil {
			return nil, err
		}
		a.Status.Mark("release downloaded")
	}
	if !changed {
		return d, nil
	}
	layout := d.layout
	d, err := a.build(ctx, m.st, m.to)
	if err == nil {
		d.layout = layout
	}
	return d, err
}

// surveyDisks finds what the disks need. Under --root they need nothing but their units.
func (a *Agent) surveyDisks(ctx context.Context, d *desired) (disks.Work, error) {
	if !a.Root.Live() || len(d.layout) == 0 {
		return disks.Work{Layout: d.layout}, nil
	}
	work, err := disks.Preparer{Log: a.Log, Systemd: &a.Systemd, TrustNonzero: d.Disks.FormatNonzero}.Survey(ctx, d.layout)
	for _, skipped := range work.Skipped {
		a.warn(skipped.Error())
	}
	return work, err
}

func (a *Agent) runDisks(ctx context.Context, m *move, d *desired) (changed bool, err error) {
	if device := disks.MasterDevice(a.Root, d.Settings); device != "" {
		if err := disks.Await(ctx, a.Root, a.Log, device); err != nil {
			return false, err
		}
	}
	work, err := a.surveyDisks(ctx, d)
	if err != nil {
		a.inProgress()
		return false, err
	}
	d.layout = work.Layout
	batch := hostfiles.Batch{Files: d.layout.Files(), Steps: step.Set{step.Disks}}
	if batch.Changes, err = hostfiles.Compare(a.Root, m.st, batch.Steps, batch.Files); err != nil {
		return false, err
	}
	if len(batch.Changes)+len(work.Mount) == 0 {
		return false, nil
	}
	if err := a.checkDirsFree(ctx, m, d, batch.Changes); err != nil {
		return false, err
	}
	a.setBusy(true)
	defer a.setBusy(false)
	a.inProgress()
	write := disks.Task{Do: func(ctx context.Context) error { return a.write(ctx, m.st, batch) }}
	for _, task := range slices.Concat(work.Prepare, []disks.Task{write}, work.Mount) {
		if task.What != "" {
			a.Log.Info(task.What)
		}
		if err := task.Do(ctx); err != nil {
			return false, err
		}
	}
	a.Status.Mark("disks mounted")
	return true, nil
}

// checkDirsFree refuses to mount over the directories of running pods.
func (a *Agent) checkDirsFree(ctx context.Context, m *move, d *desired, changes []hostfiles.Change) error {
	binds := slices.ContainsFunc(d.layout, func(v disks.Volume) bool { return len(v.Binds) > 0 })
	if !a.Root.Live() || !binds || !m.fresh || m.st.Current == 0 || !slices.ContainsFunc(changes, func(c hostfiles.Change) bool { return c.Kind == hostfiles.Create }) {
		return nil
	}
	kubelet, err := a.Systemd.State(ctx, plan.Kubelet)
	if err == nil && kubelet.Running() {
		err = problem.New(d.Place("NODE_LOCAL_SSDS_EPHEMERAL"), "the kubelet's directories cannot move while it runs; %s", drainAndReset)
	}
	return err
}

// runScript runs the user's script, unless it has run since the machine booted.
func (a *Agent) runScript(ctx context.Context, d *desired) error {
	if d.Script.Text == "" || !a.Root.Live() {
		return nil
	}
	a.step = step.Script
	a.setBusy(false)
	s, err := a.Systemd.State(ctx, plan.Script)
	if err == nil && s.Active == "inactive" && !s.Queued {
		a.inProgress()
		err = a.Systemd.Start(ctx, plan.Script)
	}
	if err != nil {
		return err
	}
	err = await.Wait{Log: a.Log, What: "k8s-user-startup-script to finish", Pace: await.Every(100 * time.Millisecond)}.Until(ctx, func(ctx context.Context) (err error) {
		if s, err = a.Systemd.State(ctx, plan.Script); err == nil && s.Queued {
			return await.NotYet("it is running")
		}
		return err
	})
	if err != nil || s.Active != "failed" {
		a.Status.Mark("script finished")
		return err
	}
	// Its output is not quoted, as it may hold secrets.
	result, _ := systemd.Property[string](ctx, &a.Systemd, plan.Script, "Service", "Result")
	code, _ := systemd.Property[int32](ctx, &a.Systemd, plan.Script, "Service", "ExecMainStatus")
	how := fmt.Sprintf("failed with status %d", code)
	if result == "timeout" {
		how = "was stopped at its time limit of " + d.Script.Timeout.String()
	}
	return fmt.Errorf("%w %s; the node runs on. Its output is in journalctl -u %s", ErrScript, how, plan.Script)
}
