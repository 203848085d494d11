package main

import (
	"context"

	"github.com/spf13/cobra"

	"nodeagent/internal/agent"
)

func bootCommand(o *options) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "boot",
		Short: "Wait for metadata, apply it, and wait until the host is healthy; safe to run again",
		Args:  cobra.NoArgs,
		RunE: o.withMetadata(func(ctx context.Context, _ *cobra.Command, a *agent.Agent) error {
			return a.Boot(ctx).Err
		}),
	}
	cmd.Flags().Bool("push", false, "has no effect; accepted because configure-vm.sh used it for upgrades")
	cmd.Flags().BoolVar(&o.force, "force", false, forceUsage)
	return cmd
}

const forceUsage = "apply the document even if it was rolled back before, this master cannot get the masters' lock, " +
	"or the cluster is unreachable"

// recoverCommand returns the command that nodeagent-recover.service runs.
func recoverCommand(o *options) *cobra.Command {
	return &cobra.Command{
		Use:    "recover",
		Short:  "Finish a change that a power cut interrupted",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE:   o.onHost(func(ctx context.Context, _ *cobra.Command, a *agent.Agent) error { return a.Guard(ctx) }),
	}
}
