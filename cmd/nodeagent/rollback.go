package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"nodeagent/internal/agent"
)

func rollbackCommand(o *options) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rollback",
		Short: "Return to the previous good generation, and stay on it until the document changes",
		Args:  cobra.NoArgs,
		RunE: o.onHost(func(ctx context.Context, cmd *cobra.Command, a *agent.Agent) error {
			generation, result := a.Rollback(ctx)
			if result.Err != nil {
				return result.Err
			}
			_, err := fmt.Fprintf(cmd.OutOrStdout(), "Back on generation %d, until the document changes.\n", generation)
			return err
		}),
	}
	cmd.Flags().BoolVar(&o.force, "force", false, "roll back even if that removes something that nodes may depend on")
	return cmd
}
