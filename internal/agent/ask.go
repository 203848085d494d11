package agent

import (
	"context"
	"errors"
	"slices"
	"time"

	"nodeagent/internal/await"
	"nodeagent/internal/kube/bootstrap"
	"nodeagent/internal/node/health"
	"nodeagent/internal/policy"
	"nodeagent/internal/state"
)

// warmUp is how long after its start a kubelet may still be on its way to Ready.
const warmUp = 20 * time.Second

// ask finds the answer to a question, as the host that this is before the change.
func (j *job) ask(ctx context.Context, question policy.Question) error {
	cluster := j.Cluster(j.state.Node)
	defer cluster.Close()
	switch question {
	case policy.AskServer:
		j.asked.Server = new(cluster.VersionFor(ctx, j.target.Plan))
	case policy.AskDrain:
		j.asked.Drain = new(cluster.Drain(ctx))
	case policy.AskLogin:
		j.asked.Login = new(cluster.TryLogin(ctx, j.target.Plan))
	case policy.AskAdmission:
		_, err := j.newJoiner(cluster).ask(ctx, bootstrap.Request{DryRun: true})
		j.asked.Admission = &policy.Admission{Err: err}
	case policy.AskSlot:
		j.asked.SlotGrant = j.askPermit(ctx, cluster)
	case policy.AskServing:
		v, err := cluster.KubeletVerification(ctx)
		j.asked.Serving = &policy.Serving{Signed: v != nil, Verified: v != nil && v.On, Err: err}
	case policy.AskLock:
		j.asked.Lock = new(j.readTurns(ctx))
	case policy.AskHealth:
		goal, err := j.baseline(ctx)
		j.asked.Health = &goal
		return err
	case policy.AskNodes:
		j.asked.Nodes = new(cluster.Nodes(ctx))
	case policy.AskValues:
		samples, err := j.Etcd.Samples(ctx, j.target.Plan.Invariants, j.asked.Narrowed())
		j.asked.Values = &policy.Values{Samples: samples, Err: err}
	case policy.AskMemory:
		j.asked.Memory = new(j.memory())
	case policy.AskSnapshot:
		j.asked.Snapshot = new(j.inspectSnapshot(ctx))
	default:
		panic(question)
	}
	if errors.Is(ctx.Err(), context.Canceled) { // then the answer says nothing
		return ctx.Err()
	}
	return nil
}

// askHealth completes a decision whose trial depends on how healthy the host is.
func (j *job) askHealth(ctx context.Context) error {
	if j.decision.Question != policy.AskHealth {
		return nil //nolint:nilerr // a question is no failure
	}
	if err := j.ask(ctx, policy.AskHealth); err != nil {
		return err
	}
	j.decision = policy.Decide(j.asked)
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
			goal := report.Attained()
			goal.Checks = j.provenBefore(ctx, source, goal)
			return goal, errors.Join(err, ctx.Err())
		}
	}
}
