package agent

import (
	"context"
	"errors"

	"nodeagent/internal/plan"
	"nodeagent/internal/state"
	"nodeagent/internal/state/store"
)

// Pause holds the daemon off. It returns once the daemon is in the middle of nothing.
func (a *Agent) Pause(ctx context.Context) error {
	err := errors.Join(a.Root.MkdirAll(plan.StateDir, 0o700), a.Root.WriteFile(state.PausedPath, nil, 0o600))
	if err != nil {
		return err
	}
	lock, err := store.Acquire(ctx, a.Root, a.Log)
	if err != nil {
		return err
	}
	defer lock.Release()
	a.Log.Info("paused; nodeagent resume ends that")
	a.WriteMetrics(ctx)
	return nil
}

// Resume ends a pause.
func (a *Agent) Resume() error { return a.Root.Remove(state.PausedPath) }
