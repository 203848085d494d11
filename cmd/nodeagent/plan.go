package main

import (
	"context"

	"github.com/spf13/cobra"

	"nodeagent/internal/agent"
)

func planCommand(o *options) *cobra.Command {
	return &cobra.Command{
		Use:     "plan",
		Short:   "Print what boot would change, with secrets masked; write nothing",
		Example: "  nodeagent plan --metadata-dir examples/node --root /tmp/empty",
		Args:    cobra.NoArgs,
		RunE: o.withMetadata(func(ctx context.Context, cmd *cobra.Command, a *agent.Agent) error {
			preview, err := a.Plan(ctx)
			if err != nil {
				return err
			}
			return o.print(cmd, preview, preview.Text(), 0)
		}),
	}
}
