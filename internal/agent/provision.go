package agent

import (
	"context"
	"errors"
	"slices"

	"nodeagent/internal/host/disks"
	"nodeagent/internal/host/files"
	"nodeagent/internal/host/release"
	"nodeagent/internal/plan"
	"nodeagent/internal/plan/step"
	"nodeagent/internal/source/fetch"
	"nodeagent/internal/units"
)

// provision returns the steps disks and release. A master's keys are on its
// disk and the version comes with the release, so the plan depends on both.
func (j *job) provision() []action {
	if j.rendered.plan == nil {
		return nil
	}
	actions := slices.Concat(j.diskTasks(j.disks.Prepare), j.mountUnits(), j.diskTasks(j.disks.Mount))
	if len(j.disks.Mount) > 0 {
		mark := func(context.Context) error {
			j.Status.Mark("disks mounted")
			return nil
		}
		actions = append(actions, action{step: step.Disks, live: true, do: mark})
	}
	for _, r := range j.rendered.releases {
		if !r.Present(j.Root) {
			do := func(ctx context.Context) error { return j.download(ctx, r) }
			actions = append(actions, action{step: step.Release, need: says(r.Action().What), do: do})
		}
	}
	return actions
}

func (j *job) diskTasks(tasks []disks.Task) []action {
	var actions []action
	for _, task := range tasks {
		do := func(ctx context.Context) error {
			j.watcher.setBusy(true)
			defer j.watcher.setBusy(false)
			j.inProgress()
			j.Log.Info(task.What)
			return task.Do(ctx)
		}
		actions = append(actions, action{step: step.Disks, live: true, need: says(task.What), do: do})
	}
	return actions
}

func (j *job) mountUnits() []action {
	batch := files.Batch{Files: j.disks.Layout.Files(), Steps: step.Set{step.Disks}}
	batch.Changes = slices.DeleteFunc(slices.Clone(j.changes),
		func(c files.Change) bool { return c.Step != step.Disks })
	if len(batch.Changes) == 0 {
		return nil
	}
	return []action{{step: step.Disks, do: func(ctx context.Context) error {
		j.watcher.setBusy(true)
		defer j.watcher.setBusy(false)
		j.inProgress()
		return j.commit(ctx, j.state, batch)
	}}}
}

func (j *job) download(ctx context.Context, r release.Release) error {
	j.inProgress()
	client := fetch.New(j.Source, j.rendered.Proxy)
	defer client.Close()
	if err := r.Download(ctx, j.Root, client, j.Log); err != nil {
		return err
	}
	j.Status.Mark("release downloaded")
	return nil
}

func (j *job) pruneReleases() []action {
	if len(j.rendered.releases) == 0 {
		return nil
	}
	return []action{{step: j.writeStep(), do: func(context.Context) error {
		unit, _ := j.Root.ReadFile(units.Path(plan.Kubelet)) // then it names none
		return errors.Join(release.Kubernetes.Prune(j.Root, string(unit)), release.CNI.Prune(j.Root, ""))
	}}}
}
