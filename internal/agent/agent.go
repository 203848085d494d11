// Package agent is the sequence: gather, resolve, plan, apply, verify. boot,
// run, plan and validate are that one sequence, stopped at different points.
package agent

import (
	"context"
	"errors"
	"sync"
	"time"

	"go.uber.org/zap"

	"nodeagent/internal/config/settings"
	"nodeagent/internal/gather"
	"nodeagent/internal/gather/host"
	"nodeagent/internal/metadata"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/plan/step"
	"nodeagent/internal/state"
	"nodeagent/internal/sys/await"
	"nodeagent/internal/sys/rootfs"
	"nodeagent/internal/sys/systemd"
	"nodeagent/internal/text/problem"
	"nodeagent/internal/verify/status"
)

// healthTimeout bounds each wait for health, unless the caller has set a deadline.
const healthTimeout = 5 * time.Minute

// Agent acts on one host.
type Agent struct {
	Log   *zap.Logger
	Root  rootfs.FS
	Steps step.Set
	// Source and KubeEnv are where the input comes from.
	Source  *metadata.Client
	KubeEnv string
	// MetricsFile is where the Prometheus text goes.
	MetricsFile string
	Status      *status.Recorder
	Systemd     systemd.Manager
	// Daemon says that there is one, for which a host's identity never changes.
	Daemon bool

	versions host.Versions
	// step is the one that is running, and warned what has been logged.
	step      step.Step
	warned    map[string]bool
	announced string

	mu      sync.Mutex
	applied *applied
	busy    bool
}

// New returns an agent that has no metadata source.
func New(log *zap.Logger, root rootfs.FS) *Agent {
	return &Agent{Log: log, Root: root, Steps: step.All(), Status: status.NewRecorder(root), warned: map[string]bool{}}
}

// Gatherer returns a reader of the agent's input.
func (a *Agent) Gatherer() *gather.Gatherer {
	current, _, ok := a.Current()
	g := &gather.Gatherer{Known: current.Snapshot.Values, Log: a.Log, Source: a.Source, Root: a.Root, KubeEnv: a.KubeEnv,
		Resolve: func(ctx context.Context, snap cloud.Snapshot) settings.Result { return a.resolve(ctx, snap, a.Steps) }}
	// An image is written from its input alone, but a host keeps what has vanished.
	if ok && (a.Daemon || a.Root.Live() || state.Daemon(a.Root) != 0) {
		if g.Previous = &current.Snapshot; !a.Daemon { // whoever types a command is told that the document is missing
			g.Previous.Documents = nil
		}
	}
	return g
}

// Boot waits for the input, applies it and waits for health.
func (a *Agent) Boot(ctx context.Context) (err error) {
	if a.Root.Live() { // under --root even a status would be a change, which bad input must not make
		a.Status.Begin()
	}
	a.Status.Mark("started")
	ctx = await.Observe(ctx, a.Status.Await)
	defer func() { a.Report(ctx, err) }()
	snap, err := a.Gatherer().Await(ctx)
	if err != nil {
		return err
	}
	checked, err := a.Check(ctx, snap)
	if err != nil {
		return err
	}
	lock, err := state.Acquire(ctx, a.Root, a.Log)
	if err != nil {
		return err
	}
	defer lock.Release()
	a.Status.Begin()
	if err = a.Converge(ctx, checked); err == nil {
		a.Log.Info("done")
	}
	return err
}

// Checked is input that has been planned once without a fault.
type Checked struct {
	Snapshot cloud.Snapshot
	Settings *settings.Settings

	desired *desired
	// state is the stored state that the plan was made from.
	state []byte
}

// content returns the state without whose it is, which no plan depends on.
func content(st state.State) []byte {
	st.Machine, st.Instance = "", ""
	return st.File().Data
}

// Check plans a snapshot, and changes nothing.
func (a *Agent) Check(ctx context.Context, snap cloud.Snapshot) (Checked, error) {
	a.Status.Mark("metadata read")
	st, err := a.peek()
	if err != nil {
		return Checked{}, err
	}
	d, err := a.build(ctx, st, state.Generation{Snapshot: snap, Steps: a.Steps})
	if err == nil && !a.isForeign(st, snap) {
		err = a.checkIdentity(st, d)
	}
	if err != nil {
		return Checked{}, err
	}
	return Checked{snap, d.Settings, d, content(*st)}, nil
}

// peek reads the state without the lock.
func (a *Agent) peek() (*state.State, error) {
	st, err := state.Load(a.Root)
	if errors.Is(err, state.ErrCorrupt) {
		return st, nil
	}
	return st, err
}

// warn logs a warning once for as long as the document stays the same.
func (a *Agent) warn(message string) {
	if !a.warned[message] {
		a.warned[message] = true
		a.Log.Warn(message)
	}
}

func (a *Agent) warnOf(problems problem.List) {
	for _, p := range problems {
		a.warn(p.String())
	}
}

func withHealthTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	if _, bounded := ctx.Deadline(); bounded {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, healthTimeout)
}
