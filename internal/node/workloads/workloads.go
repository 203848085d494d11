// Package workloads checks that workloads work on this host: before a change, after it, during its soak, and on a new
// VM. It gathers the facts that package workload judges. It reads the Node and its pods, asks the controller for a
// probe pod, and pulls images that the host already has. On a master it also creates and deletes empty objects.
package workloads

import (
	"context"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"nodeagent/internal/api"
	"nodeagent/internal/await"
	"nodeagent/internal/kube/client"
	"nodeagent/internal/node/health"
	"nodeagent/internal/plan"
	"nodeagent/internal/state"
	"nodeagent/internal/workload"
)

const (
	poll = 300 * time.Millisecond

	// baselinePatience is how long the checks may make no progress before a change. briefPatience replaces it once
	// everything has started. A master's checks wait longer, for a controller manager that has just started.
	baselinePatience = 15 * time.Second
	briefPatience    = time.Second

	// nodePatience and masterPatience are how long the checks may make no progress after a change. After a master's
	// restart, leaders must be elected and every client must reconnect.
	nodePatience   = 25 * time.Second
	masterPatience = 90 * time.Second
	// slowFactor multiplies the time that the checks took before the change, and patienceRounds bounds the whole wait.
	slowFactor     = 3
	patienceRounds = 4
	// probeStart is how long a probe pod may make no progress before that is a reason for doubt.
	probeStart = 10 * time.Second
)

// pace slows the polls once the checks have taken longer than they usually do.
func pace(waited time.Duration) time.Duration { return min(max(waited/10, poll), 2*time.Second) }

// Cluster is a connection to the API server.
type Cluster interface {
	API() (*client.Client, error)
	Close()
}

// Host is the container runtime and the host's network. Package host/probe documents the methods.
type Host interface {
	EnsureImage(ctx context.Context, tools plan.Tools) error
	Ask(ctx context.Context, ip string, q api.ProbeQuestion) (api.ProbeAnswer, error)
	PulledImages(ctx context.Context, tools plan.Tools) ([]string, error)
	Pull(ctx context.Context, tools plan.Tools, image string) error
	CheckURL(ctx context.Context, url string) error
}

// Config is what a Checker needs.
type Config struct {
	Log     *zap.Logger
	Host    Host
	Connect func(state.Node) Cluster
}

// Checker is safe for concurrent use.
type Checker struct {
	config Config
	// busy is held by a run of the converge loop, or by a round of the soak, because a Node has room for one request.
	// importing is held while the probe's image is made.
	busy, importing chan struct{}
	outages         outages

	mu sync.Mutex
	// stopRound cancels the round of the soak that is under way.
	stopRound context.CancelFunc
}

// New returns a checker.
func New(config Config) *Checker {
	return &Checker{
		config: config, busy: make(chan struct{}, 1), importing: make(chan struct{}, 1), stopRound: func() {},
	}
}

// Before describes a change that is about to be written.
type Before struct {
	// Current is the plan in use. Checks are the settings of the new plan.
	Current *plan.Plan
	Checks  plan.Checks
	// Node is how far the host's Node has come.
	Node state.Level
	// Pulls is true if the change can affect image pulls.
	Pulls  bool
	Waived []plan.Check
	Waits  bool
}

// Baseline returns how workloads are doing now.
func (c *Checker) Baseline(ctx context.Context, b Before) state.Baseline {
	s := c.newSession(b.Current, b.Node > state.Unreachable)
	defer s.close(ctx)
	s.addURLs(b.Checks.URLs, func(string) bool { return true })
	if b.Pulls {
		pulled, _ := c.config.Host.PulledImages(ctx, b.Current.Tools) // A runtime that is down cannot pull either.
		s.addPulls(workload.ImagesToPull(pulled))
	}
	if b.Node == state.Ready {
		s.probe = &prober{dns: true, peer: true}
	}
	if s.reads && b.Current.Node.Master {
		s.addMasterChecks(func(plan.Check, string) bool { return true })
	}
	facts, took := c.survey(ctx, s, b.Waits)
	baseline := workload.NewBaseline(facts, b.Waived, b.Waits)
	baseline.Took = took
	if v, _ := workload.Survey(facts); v.Status != workload.Passed && ctx.Err() == nil {
		c.config.Log.Warn("a workload check does not pass before the change",
			zap.String("check", string(v.Check)), zap.String("reason", v.Saw))
	}
	return baseline
}

// survey looks until the checks pass or stop making progress. It returns the facts, and how long the checks made
// progress. With waits, it waits for an outage to end, and for the node to reconnect.
func (c *Checker) survey(ctx context.Context, s *session, waits bool) (facts workload.Facts, took time.Duration) {
	c.outages.renew()
	defer c.outages.renew()
	const usualLimit = patienceRounds * baselinePatience
	timer, began, limit := newStall(), time.Now(), usualLimit
	wait := await.Wait{Log: c.config.Log, What: "the workload checks before the change", Pace: pace}
	_ = wait.Until(ctx, func(ctx context.Context) error { // The caller sees that ctx has ended.
		earlier := facts
		if facts = s.look(ctx); facts.Err != nil { // Without these, nothing would be required of the Node or its pods.
			facts.Node, facts.Pods = earlier.Node, earlier.Pods
		}
		v, starting := workload.Survey(facts)
		stalled, patience := timer.update(v), briefPatience
		if starting && facts.Master {
			patience = health.LeaseTime
		} else if starting {
			patience = baselinePatience
		}
		if stalled == 0 {
			took = min(time.Since(began), usualLimit).Round(time.Second)
		}
		// Until the node has reconnected, a check that does not pass says nothing about how it was before.
		if waits && starting && facts.Reconnecting {
			timer.since, stalled, limit = time.Now(), 0, usualLimit+maxExcused
		}
		if v.Status == workload.Passed || stalled >= patience || time.Since(began) > limit {
			return nil
		}
		return await.NotYet("%s", v.Saw)
	})
	return facts, took
}

// After describes a change that the host is running.
type After struct {
	Plan     *plan.Plan
	Baseline state.Baseline
	// Resumed is true if the machine may have rebooted, or the agent restarted, since the checks last ran.
	Resumed bool
	// Light leaves out the checks that create or pull anything.
	Light bool
	// Doubt, if it is set, is called with each result that holds the verdict up.
	Doubt func(workload.Result)
}

// Verify repeats the checks until they pass, one fails, or they stop making progress. It returns an error only if ctx
// has ended.
func (c *Checker) Verify(ctx context.Context, a After) (v workload.Verdict, _ error) {
	s := c.sessionFor(a)
	defer s.close(ctx)
	patience := nodePatience
	if a.Plan.Node.Master || a.Resumed {
		patience = masterPatience
	}
	patience = max(patience, slowFactor*a.Baseline.Took)
	timer, began := newStall(), time.Now()
	wait := await.Wait{Log: c.config.Log, What: "the workload checks to pass", Pace: pace}
	err := wait.Until(ctx, func(ctx context.Context) error {
		v = workload.Judge(a.Baseline, s.look(ctx))
		stalled := timer.update(v)
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case v.Status == workload.Passed, v.Status == workload.Failed, stalled >= patience,
			time.Since(began) > patienceRounds*patience:
			return nil
		case a.Doubt != nil && (stalled >= probeStart || !slices.Contains(workload.ProbeChecks(), v.Check)):
			a.Doubt(v.Result)
		}
		return await.NotYet("%s: %s", v.Check, v.Saw)
	})
	return v, err
}

func (c *Checker) sessionFor(a After) *session {
	b := a.Baseline
	required := func(check plan.Check, subject string) bool {
		return slices.Contains(workload.Subjects(b, check), subject)
	}
	probes := workload.Requires(b, workload.ProbeChecks()...)
	s := c.newSession(a.Plan, probes || len(b.Conditions)+len(b.Pods) > 0)
	s.addURLs(a.Plan.Checks.URLs, func(shown string) bool { return required(plan.CheckURLs, shown) })
	if a.Light {
		return s
	}
	s.addPulls(workload.Subjects(b, plan.CheckPull))
	if probes {
		s.probe = &prober{
			dns: workload.Requires(b, plan.CheckDNS), peer: workload.Requires(b, plan.CheckPodNetwork),
			preferred: b.Peer,
		}
	}
	if s.reads && a.Plan.Node.Master {
		s.addMasterChecks(required)
	}
	return s
}

// Reserve ends the round of the soak that is under way, and lets no other begin until release is called.
func (c *Checker) Reserve() (release func()) {
	for {
		c.mu.Lock()
		c.stopRound()
		c.mu.Unlock()
		select {
		case c.busy <- struct{}{}:
			return func() { <-c.busy }
		case <-time.After(poll): // A round has begun in between.
		}
	}
}

// WhileIdle runs a round of the soak, unless the checker is reserved. Reserve cancels the round's context.
func (c *Checker) WhileIdle(ctx context.Context, round func(context.Context)) {
	select {
	case c.busy <- struct{}{}:
		defer func() { <-c.busy }()
	default:
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	c.mu.Lock()
	c.stopRound = cancel
	c.mu.Unlock()
	round(ctx)
}

// stall measures how long a verdict has stood still.
type stall struct {
	since    time.Time
	status   workload.Status
	progress int
}

func newStall() *stall { return &stall{progress: -1} }

// update returns the time since the status last changed, or the progress last reached a new height.
func (s *stall) update(v workload.Verdict) time.Duration {
	if v.Status != s.status || v.Progress > s.progress {
		s.since, s.status, s.progress = time.Now(), v.Status, max(s.progress, v.Progress)
		return 0
	}
	return time.Since(s.since)
}
