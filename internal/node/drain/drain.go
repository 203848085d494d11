// Package drain empties this host of pods, for an upgrade or an interruption, and lifts its own cordon afterwards.
// It touches only the API server. Package kube/drain makes the individual calls.
package drain

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"nodeagent/internal/await"
	"nodeagent/internal/plan"
	"nodeagent/internal/policy"
	"nodeagent/internal/state"
)

// uncordonTime is short, because the next run lifts a cordon that this one leaves behind.
const uncordonTime = 3 * time.Second

// Cluster is a connection to the API server.
type Cluster interface {
	Mark(ctx context.Context, change func(policy.Marks) policy.Marks) error
	Evict(ctx context.Context, by time.Time) error
	Close()
}

// Reporter is the status reporter.
type Reporter interface {
	SetDraining(bool)
	RecordEvent(warning bool, reason, message string)
}

// Drainer is safe for concurrent use.
type Drainer struct {
	log      *zap.Logger
	reporter Reporter
	connect  func(state.Node) Cluster
	// upgrading is true from the start of a drain for an upgrade until the end of its run.
	upgrading atomic.Bool
}

// New returns a drainer.
func New(log *zap.Logger, reporter Reporter, connect func(state.Node) Cluster) *Drainer {
	return &Drainer{log: log, reporter: reporter, connect: connect}
}

// Drain keeps the Node cordoned and evicts its pods until none is left. by is when the VM ends, or zero.
func (d *Drainer) Drain(ctx context.Context, self state.Node, reason string, by time.Time) error {
	return d.drain(ctx, self, reason, by, func(context.Context) {})
}

func (d *Drainer) drain(
	ctx context.Context, self state.Node, reason string, by time.Time, eachSecond func(context.Context),
) error {
	cluster := d.connect(self)
	defer cluster.Close()
	wait := await.Wait{Log: d.log, What: "the pods to leave, for the " + reason, Pace: await.Every(time.Second)}
	return wait.Until(ctx, func(ctx context.Context) error {
		eachSecond(ctx)
		err := cluster.Mark(ctx, func(m policy.Marks) policy.Marks { return m.Holding(reason) })
		if err == nil {
			err = cluster.Evict(ctx, by)
		}
		if err != nil {
			return await.NotYet("%w", err)
		}
		return nil
	})
}

// Uncordon lifts the cordon that a drain set for a reason. It leaves an administrator's cordon in place.
func (d *Drainer) Uncordon(ctx context.Context, self state.Node, reason string) error {
	cluster := d.connect(self)
	defer cluster.Close()
	return cluster.Mark(ctx, func(m policy.Marks) policy.Marks { return m.Releasing(reason) })
}

// BlockedError says that pods were still there after DRAIN_TIMEOUT.
type BlockedError string

func (e BlockedError) Error() string { return string(e) }

// ForUpgrade drains the host before a plan is applied. It calls keepAlive once a minute.
func (d *Drainer) ForUpgrade(
	ctx context.Context, self state.Node, p *plan.Plan, keepAlive func(context.Context),
) error {
	d.upgrading.Store(true)
	d.reporter.SetDraining(true)
	d.reporter.RecordEvent(false, "Draining", "for Kubernetes "+p.Node.Version)
	limit := p.Node.Fleet.DrainTimeout
	bounded, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	kept := time.Now()
	err := d.drain(bounded, self, policy.ForUpgrade, time.Time{}, func(ctx context.Context) {
		if time.Since(kept) > time.Minute {
			kept = time.Now()
			keepAlive(ctx)
		}
	})
	timeout, blocked := errors.AsType[*await.TimeoutError](err)
	if !blocked || ctx.Err() != nil {
		return err
	}
	reason := fmt.Sprintf("the host is not drained after DRAIN_TIMEOUT, %s, as %v", limit, timeout.Last)
	d.reporter.RecordEvent(true, "DrainBlocked", reason)
	return BlockedError(reason)
}

// Upgrading reports whether the current run has begun a drain for an upgrade.
func (d *Drainer) Upgrading() bool { return d.upgrading.Load() }

// AbortUpgrade lifts the cordon of a run that drained the host and then changed nothing.
func (d *Drainer) AbortUpgrade(ctx context.Context, self state.Node) {
	if !d.Upgrading() {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), uncordonTime)
	defer cancel()
	if err := d.Uncordon(ctx, self, policy.ForUpgrade); err != nil {
		d.log.Warn("the Node is not uncordoned yet", zap.Error(err))
	}
}

// EndUpgrade is called at the end of every run.
func (d *Drainer) EndUpgrade() {
	d.upgrading.Store(false)
	d.reporter.SetDraining(false)
}
