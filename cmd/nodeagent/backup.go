package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"nodeagent/internal/agent"
)

func backupCommand(o *options) *cobra.Command {
	return &cobra.Command{
		Use:   "backup",
		Short: "On a master: take a snapshot of etcd now, and print its path",
		Args:  cobra.NoArgs,
		RunE: o.onHost(func(ctx context.Context, cmd *cobra.Command, a *agent.Agent) error {
			name, err := a.BackUp(ctx)
			if name != "" {
				fmt.Fprintln(cmd.OutOrStdout(), name)
			}
			return err
		}),
	}
}
