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
		Short: "Hold off the daemon's changes and repairs, also across reboots",
		Args:  cobra.NoArgs,
		RunE:  o.onHost(func(ctx context.Context, _ *cobra.Command, a *agent.Agent) error { return a.Pause(ctx) }),
	}
}

func resumeCommand(o *options) *cobra.Command {
	return &cobra.Command{
		Use:   "resume",
		Short: "End a pause",
		Args:  cobra.NoArgs,
		RunE:  o.asRoot(func(context.Context, *cobra.Command) error { return daemon.Resume(o.source.Root) }),
	}
}
