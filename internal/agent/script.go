package agent

import (
	"context"
	"fmt"
	"time"

	"nodeagent/internal/await"
	"nodeagent/internal/host/systemd"
	"nodeagent/internal/node/outcome"
	"nodeagent/internal/plan"
	"nodeagent/internal/plan/step"
)

// script runs the user's script, unless it has run since the machine booted, and says how that ended.
func (j *job) script() []action {
	if j.target.Plan.ScriptLimit == 0 {
		return nil
	}
	need := func(ctx context.Context) (string, error) {
		unit, err := j.unit(ctx, plan.Script)
		if unit.Queued || (unit.Active != "inactive" && unit.Active != "") {
			return "", err
		}
		return "run k8s-user-startup-script", err
	}
	start := func(ctx context.Context) error {
		j.inProgress()
		return j.Units.Start(ctx, plan.Script)
	}
	return []action{
		{step: step.Script, live: true, need: need, do: start},
		{step: step.Script, live: true, do: j.awaitScript},
	}
}

func (j *job) awaitScript(ctx context.Context) error {
	j.watcher.setBusy(false)
	var unit systemd.State
	wait := await.Wait{Log: j.Log, What: "k8s-user-startup-script to finish", Pace: await.Every(100 * time.Millisecond)}
	err := wait.Until(ctx, func(ctx context.Context) (err error) {
		unit, err = j.unit(ctx, plan.Script)
		if err == nil && unit.Queued {
			return await.NotYet("it is running")
		}
		return err
	})
	if err != nil || unit.Active != "failed" {
		j.Status.Mark("script finished")
		return err
	}
	// Its output is not quoted, as it may hold secrets.
	result, status := j.Units.Exit(ctx, plan.Script)
	how := fmt.Sprintf("failed with status %d", status)
	if result == "timeout" {
		how = "was stopped at its time limit of " + j.target.Plan.ScriptLimit.String()
	}
	return fmt.Errorf("%w %s; the node runs on. Its output is in journalctl -u %s", outcome.ErrScript, how, plan.Script)
}
