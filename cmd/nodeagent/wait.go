package main

import (
	"context"

	"github.com/spf13/cobra"

	"nodeagent/internal/cli/wait"
)

func waitCommand(o *options) *cobra.Command {
	var nodes int
	cmd := &cobra.Command{
		Use:   "wait",
		Short: "Wait until NUM_NODES nodes are Ready; run this on a master",
		Args:  cobra.NoArgs,
		RunE: o.asRoot(func(ctx context.Context, cmd *cobra.Command) error {
			return wait.ForNodes(ctx, o.logger(), o.source.Root, nodes, cmd.OutOrStdout())
		}),
	}
	cmd.Flags().IntVar(&nodes, "nodes", 0, "wait for this many nodes instead of NUM_NODES")
	return cmd
}
