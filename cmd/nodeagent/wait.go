package main

import (
	"context"

	"github.com/spf13/cobra"

	"nodeagent/internal/agent"
)

func waitCommand(o *options) *cobra.Command {
	var nodes int
	cmd := &cobra.Command{
		Use:   "wait",
		Short: "On a master: wait until NUM_NODES nodes are Ready",
		Args:  cobra.NoArgs,
		RunE: o.onHost(func(ctx context.Context, cmd *cobra.Command, a *agent.Agent) error {
			return a.AwaitNodes(ctx, nodes, cmd.OutOrStdout())
		}),
	}
	cmd.Flags().IntVar(&nodes, "nodes", 0, "wait for this many, in place of NUM_NODES")
	return cmd
}
