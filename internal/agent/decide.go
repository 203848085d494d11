package agent

import (
	"context"
	"slices"

	"nodeagent/internal/host/disks"
	"nodeagent/internal/host/files"
	"nodeagent/internal/plan"
	"nodeagent/internal/plan/step"
	"nodeagent/internal/policy"
)

// decide finds the target and its difference from the host, and has the rules
// judge that. It returns their objection, if they have one. It changes nothing.
func (j *job) decide(ctx context.Context) error {
	if err := j.choose(ctx); err != nil {
		return err
	}
	if err := j.surveyDisks(ctx); err != nil {
		j.step = step.Disks
		return err
	}
	if err := j.compare(); err != nil {
		j.step = j.writeStep()
		return err
	}
	j.asked = j.situation()
	j.bucket = j.consultBucket(ctx)
	if j.state.Node.Shared && j.target.Cause == policy.NewInput && j.current != nil {
		j.asked.Variables = j.rendered.ChangedFrom(j.renderer().resolve(ctx, j.current.Input, j.current.Steps))
	}
	if j.Live && j.current != nil && j.target.Cause.CanWait() {
		j.asked.Documents.Running = j.documentOf(j.current.Input).ID
		j.asked.Documents.Wants = j.documentOf(j.target.Input).ID
	}
	if err := j.lookAtUnits(ctx); err != nil {
		return err
	}
	for {
		j.decision = policy.Decide(j.asked)
		if j.decision.Verb != policy.Ask {
			return objection(j.decision)
		}
		if err := j.ask(ctx, j.decision.Question); err != nil {
			return err
		}
	}
}

// compare finds the files that differ. The Salt files are no reason not to have a node, so they may be left out.
func (j *job) compare() (err error) {
	j.writable = j.target.Steps
	j.changes, err = files.Compare(j.Root, j.state, j.target.Steps, j.target.Plan.Files)
	ofParams := func(c files.Change) bool { return c.Step == step.Params }
	i := slices.IndexFunc(j.changes, func(c files.Change) bool { return ofParams(c) && j.Root.ReadOnly(c.Path) })
	if i >= 0 && j.target.Steps.Has(step.Services) {
		j.warn("the Salt files are not written, since " + j.changes[i].Path + " is on a read-only file system")
		j.writable = slices.DeleteFunc(slices.Clone(j.writable), func(s step.Step) bool { return s == step.Params })
		j.changes = slices.DeleteFunc(j.changes, ofParams)
	}
	return err
}

func objection(d policy.Decision) error {
	if d.Verb == policy.Wait {
		return deferral{d.Until}
	}
	return d.Reason
}

func (j *job) situation() policy.Situation {
	s := policy.Situation{
		Now: j.Clock.Now(), Request: j.request, State: j.state, Current: j.current, Target: j.target,
		Stored: j.rendered.Stored, Changed: files.Changed(j.changes), Hosted: j.hosted(),
		Live: j.Live, Unattended: j.Daemon,
	}
	if j.rendered.plan != nil {
		s.Input = &j.rendered.Result
	}
	if j.target.Cause == policy.NewPlan {
		s.Agent = j.builds.Of(j.Root, j.rendered.Host.Agent)
	}
	j.findData(&s)
	binds := slices.ContainsFunc(j.disks.Layout, func(v disks.Volume) bool { return len(v.Binds) > 0 })
	s.NewBinds = binds && slices.ContainsFunc(j.changes, func(c files.Change) bool {
		return c.Step == step.Disks && c.Kind == files.Create
	})
	return s
}

// surveyDisks finds what the disks need, and leaves those that cannot be used out of the target.
func (j *job) surveyDisks(ctx context.Context) (err error) {
	j.disks = disks.Work{}
	if j.rendered.plan == nil || len(j.rendered.layout) == 0 {
		return nil
	}
	j.disks, err = j.Host.SurveyDisks(ctx, j.rendered.layout, j.rendered.Disks)
	for _, skipped := range j.disks.Skipped {
		j.warn(skipped.Error())
	}
	p := *j.target.Plan
	others := slices.DeleteFunc(slices.Clone(p.Files), func(f plan.File) bool { return f.Step == step.Disks })
	p.Files = append(j.disks.Layout.Files(), others...)
	j.target.Plan = &p
	return err
}

func (j *job) lookAtUnits(ctx context.Context) error {
	if !j.target.Steps.Has(step.Services) && !j.asked.NewBinds {
		return nil
	}
	// To ask about a unit makes systemd read it, and later costs a reload, so a new host is asked no more
	// than it must be.
	names := []string{plan.Containerd}
	if j.state.Current != 0 {
		names = append(names, plan.Kubelet)
	}
	if j.rendered.Stored.HasData {
		names = append(names, plan.Etcd)
	}
	states, err := j.Units.States(ctx, names...)
	for _, unit := range states {
		if unit.Running() {
			j.asked.Running = append(j.asked.Running, unit.Name)
		}
		if unit.Load == "not-found" {
			j.asked.Missing = append(j.asked.Missing, unit.Name)
		}
	}
	return err
}
