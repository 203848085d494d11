package main

import (
	"context"

	"github.com/spf13/cobra"

	"nodeagent/internal/agent"
	"nodeagent/internal/doctor"
)

func doctorCommand(o *options) *cobra.Command {
	var bundle string
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Say why the node has not joined, and what to do; exit 0 if nothing is wrong",
		Args:  cobra.NoArgs,
		RunE: o.onHost(func(ctx context.Context, cmd *cobra.Command, a *agent.Agent) error {
			diagnosis, err := doctor.Examine(ctx, a.Root, &a.Systemd)
			if err != nil {
				return err
			}
			if bundle == "" {
				return o.print(cmd, diagnosis, diagnosis.Text(), unless(diagnosis.OK, exitFailed))
			}
			if err := a.WriteBundle(ctx, bundle, buildInfo().String(), diagnosis); err != nil {
				return err
			}
			return o.print(cmd, diagnosis, diagnosis.Text()+"Wrote "+bundle+".\n", 0)
		}),
	}
	cmd.Flags().StringVar(&bundle, "bundle", "", "also write an archive for a bug report, with no secret in it, to `FILE`")
	return cmd
}
