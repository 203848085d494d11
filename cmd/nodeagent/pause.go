package main

import (
	"context"

	"github.com/spf13/cobra"

	"nodeagent/internal/agent"
	"nodeagent/internal/node/daemon"
)

func pauseCommand(o *options) *cobra.Command {
	return &cobra.Command{
		Use:   "pause",
		Short: "Stop the daemon from applying changes and repairs until you run resume, even after a reboot",
		Args:  cobra.NoArgs,
		RunE:  o.onHost(func(ctx context.Context, _ *cobra.Command, a *agent.Agent) error { return a.Pause(ctx) }),
	}
}

func resumeCommand(o *options) *cobra.Command {
	return &cobra.Command{
		Use:   "resume",
		Short: "Let a paused daemon apply changes and repairs again",
		Args:  cobra.NoArgs,
		RunE:  o.asRoot(func(context.Context, *cobra.Command) error { return daemon.Resume(o.source.Root) }),
	}
}
