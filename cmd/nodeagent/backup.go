package main

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"nodeagent/internal/agent"
	"nodeagent/internal/controlplane/datastore"
	"nodeagent/internal/render/master"
)

func backupCommand(o *options) *cobra.Command {
	return &cobra.Command{
		Use:   "backup",
		Short: "Take an etcd snapshot on this master, upload it to ETCD_BACKUP_URL if set, and print its path",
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

func defragCommand(o *options) *cobra.Command {
	return &cobra.Command{
		Use:   "defrag",
		Short: "Defragment etcd on this master, one master at a time, and clear the NOSPACE alarm",
		Args:  cobra.NoArgs,
		RunE: o.onHost(func(ctx context.Context, cmd *cobra.Command, a *agent.Agent) error {
			did, err := a.Defragment(ctx)
			if err == nil {
				_, err = fmt.Fprintln(cmd.OutOrStdout(), did)
			}
			return err
		}),
	}
}

// checkEtcdCommand returns the command that etcd's unit runs before it starts etcd.
func checkEtcdCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "check-etcd BINARY DATA",
		Short:  "Fail if this etcd binary would damage the data directory",
		Hidden: true,
		Args:   cobra.ExactArgs(2),
		Run: func(cmd *cobra.Command, args []string) {
			if err := datastore.CheckBinary(cmd.Context(), args[0], args[1]); err != nil {
				fmt.Fprintln(cmd.ErrOrStderr(), err)
				os.Exit(master.WrongEtcd)
			}
		},
	}
}
