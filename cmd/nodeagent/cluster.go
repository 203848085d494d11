package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"nodeagent/internal/cli/cluster"
	"nodeagent/internal/metadata"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/source"
)

func clusterCommand(o *options) *cobra.Command {
	cmd := &cobra.Command{Use: "cluster", Short: "Make a cluster's keys and documents"}
	cmd.AddCommand(clusterNewCommand(o), clusterAdminCommand(), clusterKeysCommand())
	return cmd
}

func clusterNewCommand(o *options) *cobra.Command {
	var (
		opts cluster.Options
		out  string
	)
	cmd := &cobra.Command{
		Use: "new --name NAME (--master HOST[:PORT] | --terraform) --out DIR",
		Short: "Make the CAs, keys and tokens, write each role's kube-env, and say what is next on --cloud; " +
			"never overwrites",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			opts.Cloud, err = metadata.ParseCloud(o.source.Cloud)
			if err != nil {
				return err
			}
			files, warnings, err := cluster.New(opts, time.Now())
			if err == nil {
				err = cluster.Write(out, files)
			}
			if err != nil {
				return err
			}
			for _, warning := range warnings {
				o.logger().Warn(warning.String())
			}
			_, err = fmt.Fprint(cmd.OutOrStdout(), cluster.Advice(opts, out))
			return err
		},
	}
	cmd.Flags().StringVar(&opts.Name, "name", "", "the cluster's `NAME`")
	cmd.Flags().StringVar(&opts.Master, "master", "", "where nodes reach the API server, as `HOST[:PORT]`")
	cmd.Flags().StringSliceVar(&opts.Masters, "masters", nil,
		"the stable DNS `NAMES` of several masters, for which --master is the shared endpoint; "+
			"with --terraform, their number will do")
	cmd.Flags().StringArrayVar(&opts.Identities, "node-identity", nil,
		"have nodes join with no token, as this IAM role's ARN or service account's address, "+
			"and verify kubelets; the `ID` may be repeated")
	cmd.Flags().BoolVar(&opts.Terraform, "terraform", false,
		"also write a configuration for OpenTofu or Terraform that makes the cluster on --cloud")
	cmd.Flags().StringVar(&out, "out", "", "the `DIR` to write to")
	return cmd
}

func clusterAdminCommand() *cobra.Command {
	var login cluster.Login
	cmd := &cobra.Command{
		Use:   "admin FILE",
		Short: "Print a new administrator's kubeconfig, from the masters' kube-env",
		Args:  cobra.ExactArgs(1),
		RunE: printFrom(func(documents []cloud.Text, now time.Time) ([]byte, error) {
			return cluster.Admin(documents, login, now)
		}),
	}
	cmd.Flags().StringVar(&login.User, "user", "admin", "the `NAME` that the audit log shows")
	cmd.Flags().DurationVar(&login.Lifetime, "lifetime", cluster.AdminLifetime,
		"how long it lasts; it cannot be revoked sooner")
	cmd.Flags().StringVar(&login.Server, "server", "",
		"where to reach the API server, as `HOST[:PORT]`, if not where nodes do; it need not be in the certificate")
	return cmd
}

func clusterKeysCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "keys FILE",
		Short: "Print the public keys that verify service-account tokens, as a JWKS, from the masters' kube-env",
		Args:  cobra.ExactArgs(1),
		RunE:  printFrom(cluster.Keys),
	}
}

// printFrom returns a command that prints what is made from the documents that its arguments name.
func printFrom(derive func([]cloud.Text, time.Time) ([]byte, error)) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		documents, err := source.Offline(args, cmd.InOrStdin(), "")
		if err != nil {
			return err
		}
		text, err := derive(documents, time.Now())
		if err == nil {
			_, err = cmd.OutOrStdout().Write(text)
		}
		return err
	}
}
