// Package verify judges whether a change has left the host as healthy as it was. It reads health reports, runs probes
// and asks the API server. It changes nothing but the record of the probes' results.
package verify

import (
	"context"
	"errors"
	"slices"
	"time"

	"go.uber.org/zap"

	"nodeagent/internal/await"
	"nodeagent/internal/config/kube"
	"nodeagent/internal/host/files"
	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/node/health"
	"nodeagent/internal/plan"
	"nodeagent/internal/plan/step"
	"nodeagent/internal/policy"
	"nodeagent/internal/state"
	"nodeagent/internal/state/store"
)

const (
	// MasterTime is how long a changed master has to become as healthy as it was.
	MasterTime = 3 * time.Minute
	// nodeTime is the same for a node.
	nodeTime = 30 * time.Second
	// resumedTime replaces nodeTime if an earlier run was interrupted. The machine may still be booting.
	resumedTime = 2 * time.Minute
	// cutOffTime fails a change early if the host loses its Node, or a node loses the API server, for this long.
	// The rollback is then over before the cluster gives up on the node.
	cutOffTime = 15 * time.Second
	// warmUp is how long after its start a unit may still be on its way to healthy.
	warmUp = 20 * time.Second
)

// Cluster is a connection to the API server.
type Cluster interface {
	VersionFor(ctx context.Context, p *plan.Plan) kube.Version
	OwnNode(ctx context.Context) (policy.Node, error)
}

// Verifier verifies one pass of the converge loop.
type Verifier struct {
	log    *zap.Logger
	root   rootfs.FS
	health health.Source
	// passed lists the probes that have passed.
	passed []string
}

// New returns a verifier that reads health from source.
func New(log *zap.Logger, root rootfs.FS, source health.Source) *Verifier {
	return &Verifier{log: log, root: root, health: source}
}

// Baseline returns how healthy the host is before a change. Just after a reboot, it first lets the units come up.
// It also runs the probes of current, unless that is nil.
func (v *Verifier) Baseline(ctx context.Context, st *state.State, current *plan.Plan) (state.Goal, error) {
	healthy := st.Node.Healthy()
	for begun := time.Now(); ; {
		report, err := v.health.Check(ctx, healthy)
		warming := slices.ContainsFunc(report.Units, func(u health.UnitReport) bool {
			return u.Restarts == 0 && !u.Stopped && (!u.Running || time.Since(u.Started) < warmUp)
		})
		patient := warming && slices.Contains(st.Good, st.Current) && time.Since(begun) <= warmUp
		if err != nil || report.Lacks(healthy) == nil || !patient || !await.Sleep(ctx, 200*time.Millisecond) {
			goal := report.Attained()
			if current != nil && goal.Has(plan.Containerd) {
				goal.Checks = v.passingProbes(ctx, current)
			}
			return goal, errors.Join(err, ctx.Err())
		}
	}
}

// Change is a change that has been written.
type Change struct {
	Plan         *plan.Plan
	Verification state.Verification
	// Written lists the steps whose files were written, and Restarts the units that the change restarts.
	Written  step.Set
	Restarts []string
	// Resumed is true if an earlier run wrote the change.
	Resumed bool
	Cluster Cluster
	// Start starts the plan's units. Its waits must show each health report to observe.
	Start func(ctx context.Context, observe func(health.Report) error) error
	// BeforeProbes, if it is set, waits for what the probes need, once the units and the Node have passed.
	BeforeProbes func(ctx context.Context)
	// Workloads, if it is set, checks workloads once the units and the Node have passed. It returns an error only if
	// ctx has ended. sawOutage is true if the API server was out of reach while the units started.
	Workloads func(ctx context.Context, sawOutage bool) (*policy.Failure, error)
}

// Verify starts a change, and returns why it has failed, or nil if it has passed.
// It returns an error only if it is interrupted, and the next run then verifies the change again.
func (v *Verifier) Verify(ctx context.Context, c Change) (*policy.Failure, error) {
	// Verification reaches its verdict even if the caller's time runs out. Otherwise a bad change would stay.
	patient, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	interrupted := func() bool { return errors.Is(ctx.Err(), context.Canceled) }
	defer context.AfterFunc(ctx, func() {
		if interrupted() {
			cancel()
		}
	})()
	sawOutage, err := v.regainHealth(patient, c)
	inconclusive := err != nil && v.isInconclusive(patient, c, err, sawOutage)
	if err == nil && c.BeforeProbes != nil {
		c.BeforeProbes(patient)
	}
	if err == nil {
		err = v.repeatProbes(patient, c)
	}
	var failure *policy.Failure
	if err == nil && c.Workloads != nil {
		failure, err = c.Workloads(patient, sawOutage)
	}
	if edited := v.editedFile(c); err == nil && edited != "" {
		err, inconclusive = errors.New(edited+" was edited during verification, so the result means nothing"), true
	}
	if err == nil || interrupted() {
		return failure, err
	}
	return &policy.Failure{Reason: err.Error(), Inconclusive: inconclusive}, nil
}

func (v *Verifier) regainHealth(ctx context.Context, c Change) (sawOutage bool, err error) {
	limit, lost := nodeTime, func(r health.Report) bool { return errors.Is(r.NodeFault, health.ErrNoNode) }
	switch {
	case c.Plan.Node.Master:
		limit = MasterTime
	case c.Resumed:
		limit = resumedTime
	default:
		lost = func(r health.Report) bool { return errors.Is(r.NodeFault, health.ErrNoNode) || showsOutage(c.Plan, r) }
	}
	lastHad := time.Now()
	observe := func(r health.Report) error {
		sawOutage = sawOutage || showsOutage(c.Plan, r)
		if !lost(r) {
			lastHad = time.Now()
		} else if time.Since(lastHad) > cutOffTime {
			return r.NodeFault
		}
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	if err = c.Start(ctx, observe); err == nil {
		err = health.Await(ctx, v.health, health.Wait{
			Log: v.log, What: "the node to be as healthy as before", Goal: c.Verification.Goal, Settle: true,
			Each: observe,
		})
	}
	return sawOutage, err
}

// showsOutage reports whether a node has no API server, or whether one of several masters has no quorum.
func showsOutage(p *plan.Plan, r health.Report) bool {
	if !p.Node.Master {
		return r.NodeFault != nil && r.Node == state.Unreachable
	}
	// A master's own etcd is always away for a moment after a restart.
	return p.Datastore.Shared && slices.ContainsFunc(r.Units, func(u health.UnitReport) bool {
		return u.Name == plan.Etcd && u.Fault != nil && !u.Stopped && u.Restarts == 0 &&
			time.Since(u.Started) > cutOffTime
	})
}

// isInconclusive reports whether an outage in the cluster, and not the change, may have caused a failure.
func (v *Verifier) isInconclusive(ctx context.Context, c Change, failure error, sawOutage bool) bool {
	crash, crashed := errors.AsType[health.Crash](failure)
	switch {
	case c.Verification.Goal.Node == state.Unreachable:
		return false
	case errors.Is(failure, health.ErrNoNode):
		return true
	case c.Plan.Node.Master:
		return sawOutage && crash.Unit != plan.Etcd
	case crashed:
		return false
	}
	before, err := store.Generation(v.root, c.Verification.Previous)
	answers := err == nil && before.Plan != nil && c.Cluster.VersionFor(ctx, before.Plan).Minor != 0
	if _, err := c.Cluster.OwnNode(ctx); err != nil {
		return !answers // If the API server answers with the old settings, the change has cut the node off.
	}
	return sawOutage
}

// editedFile returns a file that a restarted unit reads and that is no longer as it was written, or "".
func (v *Verifier) editedFile(c Change) string {
	changes, _ := files.Compare(v.root, &state.State{}, c.Written, c.Plan.Files) // The drift detector reports errors.
	restarted := func(unit string) bool { return slices.Contains(c.Restarts, unit) }
	for _, path := range files.Changed(changes) {
		if slices.ContainsFunc(c.Plan.Readers([]string{path}), restarted) {
			return path
		}
	}
	return ""
}
