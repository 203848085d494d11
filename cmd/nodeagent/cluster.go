package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"nodeagent/internal/cluster"
)

func clusterCommand(*options) *cobra.Command {
	cmd := &cobra.Command{Use: "cluster", Short: "Make a cluster's keys and documents"}
	cmd.AddCommand(clusterNewCommand())
	return cmd
}

func clusterNewCommand() *cobra.Command {
	var (
		opts cluster.Options
		out  string
	)
	cmd := &cobra.Command{
		Use:   "new --name NAME --master HOST[:PORT] --out DIR",
		Short: "Make the CAs, keys and tokens, and write each role's kube-env; never overwrites",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			files, err := cluster.New(opts, time.Now())
			if err == nil {
				err = cluster.Write(out, files)
			}
			if err == nil {
				_, err = fmt.Fprint(cmd.OutOrStdout(), cluster.Advice(out))
			}
			return err
		},
	}
	cmd.Flags().StringVar(&opts.Name, "name", "", "the cluster's `NAME`")
	cmd.Flags().StringVar(&opts.Master, "master", "", "where nodes reach the API server, as `HOST[:PORT]`")
	cmd.Flags().StringVar(&out, "out", "", "the `DIR` to write to")
	return cmd
}
