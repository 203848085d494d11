package converge

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"nodeagent/internal/controlplane/addons/manager"
	"nodeagent/internal/host/files"
	"nodeagent/internal/node/action"
	"nodeagent/internal/node/health"
	"nodeagent/internal/node/registration"
	"nodeagent/internal/node/services"
	"nodeagent/internal/node/verify"
	"nodeagent/internal/plan"
	"nodeagent/internal/policy"
	"nodeagent/internal/state"
)

// healthTimeout bounds the steps that start the units, unless the caller has set a deadline.
const healthTimeout = 5 * time.Minute

// pass is what the steps after the write share.
type pass struct {
	health   health.Source
	cluster  Cluster
	verifier *verify.Verifier
	// deadline is when healthTimeout runs out.
	deadline time.Time
	// stale is true if another master may have applied a newer input than the stored one that this pass applies.
	// The pass must then leave the cluster's objects alone, because undoing a change could bring back a revoked token.
	stale bool
	// newServer is true if this pass starts the API server, and has not applied the cluster's objects since.
	newServer bool
}

// beginPass takes up the state that a write has left, and connects as the host that it describes.
func (r *Run) beginPass(next state.State) {
	l, was, cause := r.loop, r.state, r.seen.target.Cause
	fromStore := r.remaining().Intent != policy.Apply && !cause.GoesBack() && was.Node.Shared
	r.result.Unkept = r.result.Unkept || (fromStore && cause == policy.NewPlan)
	stale := fromStore && slices.Contains(was.Good, was.Current) && was.HasMetCluster() &&
		!r.seen.facts.Data.Restoring
	restarts := slices.Contains(next.Pending, plan.APIServer) || slices.Contains(next.Pending, plan.Etcd)
	// A rollback does not wait for kube-proxies to reconnect, because the pods that it replaces may be the fault.
	newServer := !cause.GoesBack() && (restarts || !was.HasWorked())
	*r.state = next
	source := l.Health(next.Node)
	r.pass = &pass{
		health: source, cluster: l.Connect(next.Node), verifier: verify.New(l.Log, l.Root, source), stale: stale,
		newServer: newServer,
	}
}

func (r *Run) endPass() {
	if r.pass != nil {
		r.pass.health.Close()
		r.pass.cluster.Close()
		r.pass = nil
	}
}

// takeStartStep takes one of the steps that start the units. They share one time limit.
func (r *Run) takeStartStep(ctx context.Context, m policy.Move) (policy.Result, error) {
	if r.pass.deadline.IsZero() {
		r.pass.deadline = time.Now().Add(healthTimeout)
	}
	ctx, cancel := withDeadline(ctx, r.pass.deadline)
	defer cancel()
	result, err := r.perform(ctx, m)
	// Storing the state waits for the disk, so it is put off until the node is up or the pass ends early.
	if r.loop.Live && (err != nil || result.Outdated || m.Step == policy.StartNode || m.Step == policy.ApplyAddons) {
		err = errors.Join(err, r.save())
	}
	return result, err
}

func (r *Run) prepareKernel() []action.Action {
	p, was := r.seen.target.Plan, r.seen.currentPlan()
	isNew := !slices.Equal(p.Modules, was.Modules) || !maps.Equal(p.Sysctls, was.Sysctls)
	return []action.Action{r.loop.Services.PrepareKernel(p, isNew), action.Quiet(func(context.Context) error {
		r.loop.Drift.TrackSysctls()
		return nil
	})}
}

// currentPlan returns the plan that was in use before this pass, or an empty one.
func (c choice) currentPlan() *plan.Plan {
	if c.current == nil || c.current.Plan == nil {
		return &plan.Plan{}
	}
	return c.current.Plan
}

// verify starts the units in the usual order, but aims only at the health that the host had before the change.
func (r *Run) verify(d policy.Decision, result *policy.Result) action.Action {
	o := &r.seen
	return action.Quiet(func(ctx context.Context) (err error) {
		var soak *state.Soak
		node := r.registrar() // Waiting for the masters' signature does not count against the node's time.
		if err := action.PerformAll(ctx, []action.Action{node.Reissue()}); errors.Is(err, context.Canceled) {
			return err
		} else if err != nil {
			r.loop.Once.Warn("the kubelet's certificates are not replaced yet", err)
		}
		result.Failure, err = r.pass.verifier.Verify(ctx, verify.Change{
			Plan: o.target.Plan, Verification: *r.state.Verification, Written: o.writable, Restarts: d.Restarts,
			Resumed: o.target.Cause == policy.Drift, Cluster: r.pass.cluster, BeforeProbes: node.AwaitReissued,
			Start: func(ctx context.Context, observe func(health.Report) error) error {
				goal := r.state.Verification.Goal
				s := r.loop.Services.Starter(o.target.Plan, ledger{r}, r.pass.health, goal, observe)
				return action.PerformAll(ctx, slices.Concat(r.startControlPlane(s, d), r.startNode(s, true)))
			},
			Workloads: func(ctx context.Context, sawOutage bool) (failure *policy.Failure, err error) {
				if sawOutage {
					r.loop.Workloads.SeeOutage()
				}
				soak, failure, err = r.verifyWorkloads(ctx)
				return failure, err
			},
		})
		if result.Failure == nil && err == nil {
			r.state.Verification, r.state.Soak = nil, soak
			r.loop.Reporter.SetDoubt("")
		}
		return err
	})
}

// starter returns the starter that aims at full health.
func (r *Run) starter() *services.Starter {
	return r.loop.Services.Starter(r.seen.target.Plan, ledger{r}, r.pass.health, r.state.Node.Healthy(), nil)
}

func (r *Run) registrar() *registration.Pass {
	return r.loop.Registrar.Pass(r.seen.target.Plan, r.seen.target.Input, ledger{r}, r.pass.cluster)
}

// startBase starts containerd, and on a master etcd and the API server. From here on the daemon may interrupt the run.
func (r *Run) startBase(s *services.Starter, d policy.Decision, result *policy.Result) []action.Action {
	actions := append([]action.Action{r.suspendDrift(false)}, r.startControlPlane(s, d)...)
	p := r.seen.target.Plan
	if !p.Node.Master {
		return actions
	}
	known, wanted := r.state.KubeletVerification, p.Node.Dependencies.ServingCert
	describe := action.When(wanted != (known != nil), "update the cluster's record of whether kubelets are verified")
	return append(actions, action.Ensure(describe, func(ctx context.Context) error {
		record, outdated, err := r.loop.Objects.Follow(ctx, r.pass.cluster, p, known)
		if err != nil || (record == nil && known == nil) {
			return err
		}
		r.state.KubeletVerification = record
		// A new master has only guessed, and renders its plan again at once. On any other master the new plan is
		// a change like any other, which the daemon notices.
		result.Outdated = outdated && !r.state.HasWorked() && r.remaining().Intent == policy.Apply
		return r.save()
	}))
}

// The order of the actions in startControlPlane and startNode is what makes a cold start fast.

func (r *Run) startControlPlane(s *services.Starter, d policy.Decision) []action.Action {
	actions := slices.Concat(s.StopRemoved(d.Restarts), s.Start(plan.Base), []action.Action{r.registrar().SelfSign()})
	if !r.seen.target.Plan.Node.Master {
		return actions
	}
	return append(actions, action.Quiet(s.StartStaticPods), action.Quiet(func(ctx context.Context) error {
		if slices.Contains(s.Goal().Well, plan.Etcd) {
			if err := r.seen.data.AwaitPromotion(ctx, s.AwaitEtcd); err != nil {
				return err
			}
		}
		const what = "etcd and the API server"
		// A new VM's API server can serve the data even if containerd never starts. The next VM must know that.
		if !r.state.HasWorked() && r.state.Verification == nil && r.seen.rendered.Stored.HasData {
			if err := s.AwaitAPIServer(ctx, what); err != nil {
				return err
			}
			r.seen.data.RecordServing()
		}
		if err := s.AwaitStage(ctx, plan.Base, what); err != nil {
			return err
		}
		r.loop.Status.Mark("API server ready")
		if slices.Contains(s.Goal().Well, plan.APIServer) {
			r.seen.data.RecordServing()
			r.seen.data.ShareRequests(ctx)
		}
		return nil
	}))
}

func (r *Run) startNode(s *services.Starter, verifying bool) []action.Action {
	node := r.registrar()
	var join []action.Action
	if !verifying {
		startKubelet := func(ctx context.Context) error { return action.PerformAll(ctx, s.Start(plan.Join)) }
		join = []action.Action{node.Join(startKubelet), node.Reissue(), node.AwaitAdmission()}
	}
	return slices.Concat(
		s.Start(plan.Control),
		[]action.Action{s.ImportPause(), s.Firewall(slices.Contains(files.Changed(r.seen.changes), plan.Firewall))},
		join, []action.Action{node.DeleteOldNode(), node.Reregister()},
		s.Start(plan.Join),
		[]action.Action{node.KeepCordon(s.Goal())}, r.admitNodes(s), []action.Action{s.AwaitRegistration(verifying)},
		s.Start(plan.Registered), []action.Action{s.ImportOthers()},
	)
}

// admitNodes puts the agent's objects in the cluster, the join tokens among them.
func (r *Run) admitNodes(s *services.Starter) []action.Action {
	l, p := r.loop, r.seen.target.Plan
	if !p.Node.Master || s.Goal().Node == state.Unreachable {
		return nil
	}
	differ := !r.pass.stale && (!r.state.HasMetCluster() || !plan.SameObjects(p.Objects, r.seen.currentPlan().Objects))
	describe := action.When(differ, "create, update and delete the agent's own objects in the cluster")
	return []action.Action{action.Ensure(describe, func(ctx context.Context) error {
		err := s.AwaitStage(ctx, plan.Control, "the controller manager and the scheduler")
		if err != nil || r.pass.stale {
			return err
		}
		if !r.state.HasWorked() {
			l.Objects.AwaitControllers(ctx, r.pass.cluster)
			l.Status.Mark("controllers running")
		}
		if r.pass.newServer {
			l.Objects.AwaitProxies(ctx, r.pass.cluster, p)
			r.pass.newServer = false
		}
		return l.Objects.Keep(ctx, r.pass.cluster, p)
	})}
}

// startAndFinishNode starts the remaining units, waits for full health, and then finishes the Node.
func (r *Run) startAndFinishNode() []action.Action {
	s := r.starter()
	return append(r.startNode(s, false), r.mark("units started"), action.Quiet(func(ctx context.Context) error {
		if err := s.AwaitGoal(ctx); err != nil {
			return err
		}
		r.loop.Status.Mark("healthy")
		r.state.MarkGood()
		r.state.UseWaiver(r.seen.target.Plan.Checks.Waiver)
		return r.loop.Services.ReloadLate(ctx)
	}), r.registrar().Claim(), r.seen.data.StartUpload())
}

// applyAddons does not stop the run for an add-on that fails. The run reports that failure at its end.
func (r *Run) applyAddons(result *policy.Result) action.Action {
	l, st := r.loop, r.state
	request := manager.Request{
		Plan: r.seen.target.Plan, Input: r.seen.target.Input, Stale: r.pass.stale,
		Was: manager.Record{Stamp: st.Addons, Digests: st.Manifests, Left: st.LeftAddons},
	}
	describe := func(context.Context) (string, error) { return l.Addons.Describe(request), nil }
	return action.Ensure(describe, func(ctx context.Context) error {
		record, err := l.Addons.Apply(ctx, r.pass.cluster, request)
		st.Addons, st.Manifests, st.LeftAddons = record.Stamp, record.Digests, record.Left
		if errors.Is(err, manager.ErrNotApplied) {
			result.LateErr, err = err, nil
		} else if err == nil && l.Addons.Describe(request) != "" {
			l.Status.Mark("add-ons applied")
		}
		return err
	})
}
