package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"nodeagent/internal/agent"
)

func planCommand(o *options) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "plan",
		Short:   "Print what boot would change, with secrets masked; write nothing",
		Example: "  nodeagent plan --metadata-dir examples/node --root /tmp/empty",
		Args:    cobra.NoArgs,
		RunE: o.withMetadata(func(ctx context.Context, cmd *cobra.Command, a *agent.Agent) error {
			preview, result := a.Plan(ctx)
			if preview == nil {
				return result.Err
			}
			return errors.Join(o.print(cmd, preview, preview.Text(), 0), result.Err)
		}),
	}
	cmd.Flags().BoolVar(&o.force, "force", false, forceUsage)
	return cmd
}
