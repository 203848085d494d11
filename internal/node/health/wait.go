package health

import (
	"context"
	"fmt"
	"time"

	"go.uber.org/zap"

	"nodeagent/internal/await"
	"nodeagent/internal/etcd"
	"nodeagent/internal/plan"
	"nodeagent/internal/state"
)

const (
	// crashLoop is the number of restarts that shows a unit will not recover.
	crashLoop = 3
	// settleTime is how long a unit must stay up before a change counts as verified.
	settleTime = 5 * time.Second
	// LeaseTime is more than a new controller manager waits for its predecessor's lease. It passes its probe meanwhile,
	// and finds out only afterwards whether its controllers can run.
	LeaseTime = 25 * time.Second
)

// Source reports one host's health. Checker is the real implementation.
type Source interface {
	// Check checks the units and the Node that a goal names.
	Check(ctx context.Context, goal state.Goal) (Report, error)
	// RunProbe runs one probe on the host, which must be running the plan.
	RunProbe(ctx context.Context, probe string, p *plan.Plan) error
	// Etcd returns the status of this master's etcd member.
	Etcd(ctx context.Context) (etcd.Status, error)
	// LastError returns the line that best says why a unit stopped.
	LastError(ctx context.Context, unit string) string
	// Close drops any connections.
	Close()
}

// Crash is a unit that will not come up by itself.
type Crash struct{ Unit, How string }

func (c Crash) Error() string { return c.Unit + " " + c.How }

// Wait describes health to wait for.
type Wait struct {
	Log  *zap.Logger
	What string
	Goal state.Goal
	// Settle also waits until each unit has stayed up for a few seconds.
	Settle bool
	// Each sees every report, and may end the wait with an error.
	Each func(Report) error
}

// pace returns the polling interval. It is short at first, and grows to reduce the load on the API server.
func pace(waited time.Duration) time.Duration {
	return min(max(waited/50, 40*time.Millisecond), 2*time.Second)
}

// Await waits for a goal. It fails as soon as a unit is seen to crash-loop.
func Await(ctx context.Context, c Source, w Wait) error {
	restarts := map[string]int{}
	return await.Wait{Log: w.Log, What: w.What, Pace: pace}.Until(ctx, func(ctx context.Context) error {
		report, err := c.Check(ctx, w.Goal)
		if err != nil {
			return err
		}
		lack := report.Lacks(w.Goal)
		for _, u := range report.Units {
			before, seen := restarts[u.Name]
			if !seen || u.Restarts < before {
				restarts[u.Name], before = u.Restarts, u.Restarts
			}
			switch {
			case u.Restarts-before >= crashLoop:
				return await.Stop(Crash{u.Name, "keeps crashing: " + c.LastError(ctx, u.Name)})
			case u.Stopped:
				return await.Stop(Crash{u.Name, "is " + u.State + ": " + c.LastError(ctx, u.Name)})
			case lack == nil && (w.Settle || u.Restarts > before) && time.Since(u.Started) < settleTime:
				lack = fmt.Errorf("%s has only just started", u.Name)
			case lack == nil && u.mayCrashAgain():
				lack = fmt.Errorf("%s has exited, and may still be waiting for its lease", u.Name)
			}
		}
		if w.Each != nil {
			if err := w.Each(report); err != nil {
				return await.Stop(err)
			}
		}
		if lack != nil {
			return await.NotYet("%w", lack)
		}
		return nil
	})
}
