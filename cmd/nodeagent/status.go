package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"nodeagent/internal/agent"
	"nodeagent/internal/node/outcome"
)

func statusCommand(o *options) *cobra.Command {
	return &cobra.Command{
		Use:   "status",
		Short: "Show this host's state; exit 0 only if the host is healthy",
		Args:  cobra.NoArgs,
		RunE: o.onHost(func(ctx context.Context, cmd *cobra.Command, a *agent.Agent) error {
			view, err := a.View(ctx)
			if err != nil {
				return err
			}
			return o.print(cmd, view, view.Text(time.Now()), unless(view.Healthy, outcome.ExitFailed))
		}),
	}
}
