package agent

import (
	"context"
	"errors"
	"slices"
	"time"

	"nodeagent/internal/apply/disks"
	"nodeagent/internal/apply/hostfiles"
	"nodeagent/internal/plan"
	"nodeagent/internal/plan/step"
	"nodeagent/internal/reconcile"
	"nodeagent/internal/state"
	"nodeagent/internal/sys/await"
	"nodeagent/internal/verify/health"
)

// warmUp is how long after its start a kubelet may still be on its way to Ready.
const warmUp = 20 * time.Second

// decide finds the target and its difference from the host, and has the rules
// judge that. It returns their objection, if they have one. It changes nothing.
func (j *job) decide(ctx context.Context) (err error) {
	if err := j.choose(ctx); err != nil {
		return err
	}
	if err := j.surveyDisks(ctx); err != nil {
		j.step = step.Disks
		return err
	}
	j.changes, err = hostfiles.Compare(j.Root, j.state, j.target.Steps, j.target.Plan.Files)
	if err != nil {
		j.step = j.writeStep()
		return err
	}
	j.asked = j.situation()
	if err := j.lookAtUnits(ctx); err != nil {
		return err
	}
	for {
		j.decision = reconcile.Decide(j.asked)
		if j.decision.Verb != reconcile.Ask {
			return objection(j.decision)
		}
		j.ask(ctx, j.decision.Question)
	}
}

func objection(d reconcile.Decision) error {
	if d.Verb == reconcile.Wait {
		return deferral{d.Until}
	}
	return d.Reason
}

func (j *job) situation() reconcile.Situation {
	s := reconcile.Situation{
		Now: j.Clock.Now(), Request: j.request, State: j.state, Current: j.current, Target: j.target,
		Stored: j.rendered.Stored, Changed: hostfiles.Changed(j.changes), Hosted: j.hosted(),
	}
	if j.rendered.plan != nil {
		s.Input = &j.rendered.Result
	}
	if j.target.Cause == reconcile.NewPlan {
		s.Agent = j.builds.Of(j.Root, j.rendered.Host.Agent)
	}
	binds := slices.ContainsFunc(j.disks.Layout, func(v disks.Volume) bool { return len(v.Binds) > 0 })
	s.NewBinds = binds && slices.ContainsFunc(j.changes, func(c hostfiles.Change) bool {
		return c.Step == step.Disks && c.Kind == hostfiles.Create
	})
	return s
}

// surveyDisks finds what the disks need, and leaves those that cannot be used out of the target.
func (j *job) surveyDisks(ctx context.Context) (err error) {
	j.disks = disks.Work{}
	if j.rendered.plan == nil || len(j.rendered.layout) == 0 {
		return nil
	}
	j.disks, err = j.Host.SurveyDisks(ctx, j.rendered.layout, j.rendered.Disks.FormatNonzero)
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

// ask puts a question to the cluster, as the host that this is before the change.
func (j *job) ask(ctx context.Context, question reconcile.Question) {
	cluster := j.Cluster(j.state.Node)
	defer cluster.Close()
	switch question {
	case reconcile.AskServer:
		j.asked.Server = new(cluster.VersionFor(ctx, j.target.Plan))
	case reconcile.AskDrain:
		j.asked.Drain = new(cluster.Drain(ctx))
	case reconcile.AskLogin:
		j.asked.Login = new(cluster.TryLogin(ctx, j.target.Plan))
	case reconcile.AskTurns:
		j.asked.Turns = &reconcile.TurnsAt{}
		// Without an answer there is nothing to refuse. Taking the turn asks again, and has more patience.
		_ = cluster.UpdateTurns(ctx, func(now reconcile.TurnsAt) (reconcile.Turns, error) {
			j.asked.Turns = &now
			return now.Turns, nil
		})
	default:
		panic(question)
	}
}

// askHealth completes a decision whose trial depends on how healthy the host is.
func (j *job) askHealth(ctx context.Context) error {
	if j.decision.Question != reconcile.AskHealth {
		return nil
	}
	goal, err := j.baseline(ctx)
	if err != nil {
		return err
	}
	j.asked.Health = &goal
	j.decision = reconcile.Decide(j.asked)
	return objection(j.decision)
}

// baseline returns how healthy the host is. Just after a reboot it lets the units come up first.
func (j *job) baseline(ctx context.Context) (state.Goal, error) {
	source, healthy := j.Health(j.state.Node), j.state.Node.Healthy()
	defer source.Close()
	for begun := time.Now(); ; {
		report, err := source.Check(ctx, healthy)
		warming := slices.ContainsFunc(report.Units, func(u health.UnitReport) bool {
			return u.Restarts == 0 && !u.Stopped && (!u.Running || time.Since(u.Started) < warmUp)
		})
		patient := warming && slices.Contains(j.state.Good, j.state.Current) && time.Since(begun) <= warmUp
		if err != nil || report.Lacks(healthy) == nil || !patient || !await.Sleep(ctx, 200*time.Millisecond) {
			return report.Attained(), errors.Join(err, ctx.Err())
		}
	}
}
