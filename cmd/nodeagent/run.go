package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"nodeagent/internal/agent"
)

func runCommand(o *options) *cobra.Command {
	return &cobra.Command{
		Use:    "run",
		Short:  "Run the daemon: boot, then apply metadata changes and repair drift",
		Args:   cobra.NoArgs,
		PreRun: func(*cobra.Command, []string) { o.daemon = true },
		RunE: o.withMetadata(func(_ context.Context, cmd *cobra.Command, a *agent.Agent) error {
			hangUp := make(chan os.Signal, 1)
			signal.Notify(hangUp, syscall.SIGHUP)
			return a.RunDaemon(cmd.Context(), hangUp) // --timeout does not bound it
		}),
	}
}
