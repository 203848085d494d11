// Package agent is the sequence: gather, resolve, render, decide, apply, verify.
// boot, run, plan and validate are that one sequence, stopped at different
// points. It finds the target and the facts, and package reconcile judges whether and how the host may change.
package agent

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"nodeagent/internal/await"
	"nodeagent/internal/config/settings"
	"nodeagent/internal/host/facts"
	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/metadata"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/node/outcome"
	"nodeagent/internal/node/status"
	"nodeagent/internal/plan/step"
	"nodeagent/internal/policy"
	"nodeagent/internal/source"
	"nodeagent/internal/state/store"
)

// Agent acts on one host.
type Agent struct {
	Log  *zap.Logger
	Root rootfs.FS
	Machine
	Steps step.Set
	// Source and KubeEnv are where the input comes from.
	Source  *metadata.Client
	KubeEnv string
	// MetricsFile is where the Prometheus text goes.
	MetricsFile string
	Status      *status.Recorder
	// Daemon says that this is the daemon's agent.
	Daemon bool
	// Force has a command overrule the guards that the operator may.
	Force bool
	// Version is this program's.
	Version string

	builds     facts.Builds
	watcher    watcher
	teller     teller
	noticeNews chan struct{}
	// refusal is the last that an Event was made of.
	refusal string
	// downloaded lasts from the check of a restore to the end of its run.
	downloaded downloaded
	// warned and announced have been said already.
	warned    map[string]bool
	announced string
	// awaited is the wait that the console was last told of.
	awaited atomic.Value
}

// New returns an agent that has no metadata source. It acts on the running machine, unless root is a directory.
func New(log *zap.Logger, root rootfs.FS) *Agent {
	machine := inertMachine(root)
	if root.Live() {
		machine = liveMachine(log)
	}
	return &Agent{
		Log: log, Root: root, Machine: machine, Steps: step.All(),
		Status: status.NewRecorder(root), warned: map[string]bool{},
		teller: teller{news: make(chan struct{}, 1)}, noticeNews: make(chan struct{}, 1),
	}
}

// blankGatherer knows nothing of what the host has read before.
func (a *Agent) blankGatherer() *source.Gatherer {
	return &source.Gatherer{
		Log: a.Log, Source: a.Source, Root: a.Root, KubeEnv: a.KubeEnv,
		Connect: func(proxy settings.Proxy) source.Web { return a.Remote(a.Source, proxy) },
		Resolve: func(ctx context.Context, snap cloud.Input) settings.Result {
			return a.renderer().resolve(ctx, snap, a.Steps)
		},
	}
}

// Gatherer returns a reader of the agent's input.
func (a *Agent) Gatherer() *source.Gatherer {
	g, current := a.blankGatherer(), a.Current()
	if current == nil {
		return g
	}
	g.Known, g.Held = current.Input.Values, current.Input.Values
	// An image is written from its input alone, but a host keeps what has vanished.
	if a.hosted() {
		g.Previous = &current.Input
		if !a.Daemon { // whoever runs a command is told that the document is missing
			g.Previous.Documents = nil
		}
	}
	return g
}

// hosted reports whether the root is a host, and not only an image: it runs, or a daemon keeps it.
func (a *Agent) hosted() bool { return a.Daemon || a.Live || store.Daemon(a.Root) != 0 }

// Boot waits for the input, applies it and waits for health.
func (a *Agent) Boot(ctx context.Context) outcome.Outcome {
	if a.Live { // under --root even a status would be a change, which bad input must not make
		a.Status.Begin()
	}
	a.Status.Mark("started")
	ctx = await.Observe(ctx, a.Observe)
	o := a.Report(ctx, a.boot(ctx))
	if o.Result == outcome.Done {
		a.Log.Info("done")
	}
	return o
}

// boot does what the daemon would about two refusals that need not last.
func (a *Agent) boot(ctx context.Context) outcome.Outcome {
	o := a.applyInput(ctx)
	switch {
	case errors.Is(o.Err, policy.ErrNoLock): // drift may be what keeps the API server down
		a.Log.Warn(o.Err.Error())
		if a.runLocked(ctx, a.newJob(policy.Request{Intent: policy.Repair})).Err == nil {
			return a.applyInput(ctx)
		}
	case errors.Is(o.Err, policy.ErrNoData) && a.Live: // without the lock, which a restore needs
		wait := await.Wait{Log: a.Log, What: "the cluster's data", Pace: await.Every(2 * time.Second)}
		tries := 0
		err := wait.Until(ctx, func(ctx context.Context) error {
			if tries++; tries > 1 {
				o = a.applyInput(ctx)
			}
			if errors.Is(o.Err, policy.ErrNoData) {
				return await.NotYet("%w", o.Err)
			}
			return nil
		})
		if err != nil {
			o.Result, o.Err = outcome.Of(err).Result, err
		}
	}
	return o
}

func (a *Agent) applyInput(ctx context.Context) outcome.Outcome {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel() // it ends the watch of metadata
	snap, err := a.Gatherer().Await(ctx)
	if a.Live {
		a.Want(snap)
	}
	if err != nil {
		return outcome.Of(err)
	}
	j := a.newJob(policy.Request{Intent: policy.Apply, Input: snap, Force: a.Force})
	if err := j.assess(ctx); err != nil {
		return j.outcome(err)
	}
	return a.runLocked(ctx, j)
}

// runLocked runs the job of a command that a person has given.
func (a *Agent) runLocked(ctx context.Context, j *job) outcome.Outcome {
	lock, err := store.Acquire(ctx, a.Root, a.Log)
	if err != nil {
		return outcome.Of(err)
	}
	defer lock.Release()
	a.Status.Begin()
	return j.outcome(j.run(ctx))
}

// Assess says whether a request is refused or must wait, as far as that shows
// without the cluster. Done means that it may be run. It changes nothing, and needs no lock.
func (a *Agent) Assess(ctx context.Context, r policy.Request) outcome.Outcome {
	j := a.newJob(r)
	return j.outcome(j.assess(ctx))
}

// Outdated reports whether the stored input now renders to another plan, which has not been rolled back.
func (a *Agent) Outdated(ctx context.Context) bool {
	j := a.newJob(policy.Request{Intent: policy.Refresh})
	_ = j.assess(ctx) // a change that is refused is one all the same
	return a.Steps.Has(step.Services) && j.target.Cause == policy.NewPlan
}

// Retries reports whether a change that was rolled back is to be tried again.
func (a *Agent) Retries() bool {
	st, err := a.peek()
	return err == nil && st.Retries()
}

// Run carries out a request. The caller holds the lock.
func (a *Agent) Run(ctx context.Context, r policy.Request) outcome.Outcome {
	j := a.newJob(r)
	return j.outcome(j.run(ctx))
}

// Rollback goes back to the last good generation before the current one, and
// holds it until the document changes. It returns that generation's number.
func (a *Agent) Rollback(ctx context.Context) (int, outcome.Outcome) {
	if st, _, err := a.foresee(ctx, cloud.Input{}); err != nil || st.Current == 0 {
		return 0, outcome.Of(errors.Join(err, policy.ErrNoGeneration))
	}
	lock, err := store.Acquire(ctx, a.Root, a.Log)
	if err != nil {
		return 0, outcome.Of(err)
	}
	defer lock.Release()
	j := a.newJob(policy.Request{Intent: policy.Undo, Force: a.Force})
	o := j.outcome(j.run(ctx))
	if j.target.Cause.GoesBack() { // else there was nothing to go back to, which says nothing about the host
		a.Status.Begin()
		a.Report(ctx, o)
	}
	return j.target.Number, o
}

// warn logs a warning once for as long as the document stays the same.
func (a *Agent) warn(message string) {
	if !a.warned[message] {
		a.warned[message] = true
		a.Log.Warn(message)
	}
}
