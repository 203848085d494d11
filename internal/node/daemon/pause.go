package daemon

import (
	"context"
	"errors"

	"go.uber.org/zap"

	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/plan"
	"nodeagent/internal/state"
	"nodeagent/internal/state/store"
)

// Pause pauses the daemon, also across reboots. When the daemon has finished its current work,
// Pause calls paused and returns.
func Pause(ctx context.Context, log *zap.Logger, root rootfs.FS, paused func(context.Context)) error {
	err := errors.Join(root.MkdirAll(plan.StateDir, 0o700), root.WriteFile(state.PausedPath, nil, 0o600))
	if err != nil {
		return err
	}
	lock, err := store.Acquire(ctx, root, log)
	if err != nil {
		return err
	}
	defer lock.Release()
	log.Info("paused; nodeagent resume ends that")
	paused(ctx)
	return nil
}

// Resume ends a pause.
func Resume(root rootfs.FS) error { return root.Remove(state.PausedPath) }
