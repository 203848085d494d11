package health_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"

	"nodeagent/internal/node/health"
	"nodeagent/internal/plan"
	"nodeagent/internal/state"
)

// candidate is a controller manager that has just exited. It passes its probe, and exits each time that it gets its
// lease, until it has done so crashes times.
type candidate struct {
	health.Source
	began   time.Time
	crashes int
}

func (c candidate) unit() health.UnitReport {
	const round = 20 * time.Second
	since := min(int(time.Since(c.began)/round), c.crashes-1)
	return health.UnitReport{
		Name: plan.ControllerManager, Running: true, Restarts: 1 + since,
		Started: c.began.Add(time.Duration(since) * round),
	}
}

func (c candidate) Check(context.Context, state.Goal) (health.Report, error) {
	return health.Report{Units: []health.UnitReport{c.unit()}, Node: state.Ready}, nil
}

func (candidate) LastError(context.Context, string) string { return "no such allocator" }

func TestAControllerManagerMustOutliveTheWaitForItsLease(t *testing.T) {
	for crashes, want := range map[int]bool{1: false, 3: false, 100: true} {
		synctest.Test(t, func(t *testing.T) {
			c := candidate{began: time.Now(), crashes: crashes}
			goal := state.Goal{Well: []string{plan.ControllerManager}}
			err := health.Await(t.Context(), c, health.Wait{Log: zap.NewNop(), Goal: goal})
			if errors.As(err, new(health.Crash)) != want || (err != nil) != want {
				t.Errorf("after %d crashes, the wait ends with %v", crashes, err)
			}
			report, _ := c.Check(t.Context(), goal)
			if c.unit().KeepsCrashing() != want || report.Attained().Has(plan.ControllerManager) == want {
				t.Errorf("after %d crashes, KeepsCrashing is %t, and it has attained %+v",
					crashes, c.unit().KeepsCrashing(), report.Attained())
			}
		})
	}
}
