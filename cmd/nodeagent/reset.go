package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"nodeagent/internal/agent"
	"nodeagent/internal/render/master"
)

func resetCommand(o *options) *cobra.Command {
	var yes, deleteData bool
	cmd := &cobra.Command{
		Use:   "reset",
		Short: "Stop the daemon, the units and the pods, and remove everything that the agent created",
		Args:  cobra.NoArgs,
		RunE: o.onHost(func(ctx context.Context, cmd *cobra.Command, a *agent.Agent) error {
			what := "This stops Kubernetes and its pods on this host and removes everything that the agent created"
			if deleteData {
				what += ", AND DELETES ETCD'S DATA"
			}
			if err := confirm(ctx, cmd, yes, what); err != nil {
				return err
			}
			kept, err := a.Reset(ctx, deleteData)
			if len(kept) > 0 {
				how := "--delete-data removes them"
				if slices.Contains(kept, master.HomeOn(true).Data) {
					how = "the master disk is no longer mounted, so to remove them boot again, " +
						"and then reset with --delete-data"
				}
				fmt.Fprintf(cmd.OutOrStdout(), "Kept etcd's data and its keys, in %s; %s.\n",
					strings.Join(kept, " and "), how)
			}
			if err == nil {
				_, err = fmt.Fprintln(cmd.OutOrStdout(), "Reset. The host boots again when nodeagent is next started.")
			}
			return err
		}),
	}
	cmd.Flags().BoolVar(&yes, "yes", false, "do not ask for confirmation")
	cmd.Flags().BoolVar(&deleteData, "delete-data", false,
		"also delete etcd's data and the keys that are needed to use it")
	return cmd
}
