package main

import (
	"context"

	"github.com/spf13/cobra"

	"nodeagent/internal/agent"
)

func bootCommand(o *options) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "boot",
		Short: "Wait for metadata, apply it, and wait for health; safe to repeat",
		Args:  cobra.NoArgs,
		RunE: o.withMetadata(func(ctx context.Context, _ *cobra.Command, a *agent.Agent) error {
			return a.Boot(ctx).Err
		}),
	}
	cmd.Flags().Bool("push", false, "configure-vm.sh's spelling for an upgrade; the same as boot")
	cmd.Flags().BoolVar(&o.force, "force", false, forceUsage)
	return cmd
}

const forceUsage = "apply the document even if it is held, this master has no turn, or the cluster cannot be asked"

// recoverCommand is what the guard unit runs.
func recoverCommand(o *options) *cobra.Command {
	return &cobra.Command{
		Use:    "recover",
		Short:  "Finish a change that a power cut interrupted",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE:   o.onHost(func(ctx context.Context, _ *cobra.Command, a *agent.Agent) error { return a.Guard(ctx) }),
	}
}
