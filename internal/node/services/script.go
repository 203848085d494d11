package services

import (
	"context"
	"fmt"
	"time"

	"nodeagent/internal/await"
	"nodeagent/internal/host/systemd"
	"nodeagent/internal/node/action"
	"nodeagent/internal/node/outcome"
	"nodeagent/internal/plan"
	"nodeagent/internal/plan/step"
)

// StartScript returns the action that starts the user's script, unless it has run since the machine booted.
// starting is called first.
func (m *Manager) StartScript(starting func()) action.Action {
	describe := func(ctx context.Context) (string, error) {
		unit, err := m.State(ctx, plan.Script)
		if unit.Queued || (unit.Active != "inactive" && unit.Active != "") {
			return "", err
		}
		return "run k8s-user-startup-script", err
	}
	return action.If(describe, func(ctx context.Context) error {
		starting()
		return m.units.Start(ctx, plan.Script)
	}).In(step.Script)
}

// AwaitScript waits for the user's script. If the script has failed, the error wraps outcome.ErrScript.
func (m *Manager) AwaitScript(ctx context.Context, limit time.Duration) error {
	var unit systemd.State
	wait := await.Wait{Log: m.log, What: "k8s-user-startup-script to finish", Pace: await.Every(100 * time.Millisecond)}
	err := wait.Until(ctx, func(ctx context.Context) (err error) {
		unit, err = m.State(ctx, plan.Script)
		if err == nil && unit.Queued {
			return await.NotYet("it is running")
		}
		return err
	})
	if err != nil || unit.Active != "failed" {
		return err
	}
	// The script's output is not quoted, because it may hold secrets.
	result, status := m.units.Exit(ctx, plan.Script)
	how := fmt.Sprintf("failed with status %d", status)
	if result == "timeout" {
		how = "was stopped at its time limit of " + limit.String()
	}
	return fmt.Errorf("%w %s; the node runs on. Its output is in journalctl -u %s", outcome.ErrScript, how, plan.Script)
}
