package main

import (
	"github.com/spf13/cobra"

	"nodeagent/internal/cli/scheduler"
	policies "nodeagent/internal/config/scheduler"
	"nodeagent/internal/text/problem"
)

func schedulerCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "scheduler",
		Short: "Upgrade or convert a scheduler policy",
		Args:  cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return cmd.Help()
			}
			return problem.New(problem.Place{},
				"unknown command %q; use scheduler upgrade or scheduler convert", args[0])
		},
	}
	cmd.AddCommand(schedulerUpgradeCommand(), schedulerConvertCommand())
	return cmd
}

func schedulerUpgradeCommand() *cobra.Command {
	var opts scheduler.Options
	cmd := &cobra.Command{
		Use:     "upgrade FILE --to VERSION",
		Short:   "Upgrade a policy file's default rules to those of an OpenShift release, in place",
		Example: "  nodeagent scheduler upgrade /etc/origin/master/scheduler.json --to 3.11 --dry-run",
		Args:    onePolicy,
		RunE: func(cmd *cobra.Command, args []string) error {
			return scheduler.Upgrade(args[0], opts, policyStreams(cmd))
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&opts.To, "to", "", "the `VERSION` to upgrade to: 1.1 to 1.5, or 3.1 to 3.11")
	flags.StringVar(&opts.From, "from", "", "the installed `VERSION`, to compare a customised list with")
	flags.StringVar(&opts.Predicates, "predicates", "", "a `FILE` whose rules replace the predicates")
	flags.StringVar(&opts.Priorities, "priorities", "", "a `FILE` whose rules replace the priorities")
	flags.BoolVar(&opts.DryRun, "dry-run", false, "print a diff and write nothing")
	versions := func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
		return policies.Versions(), cobra.ShellCompDirectiveNoFileComp
	}
	for _, name := range []string{"to", "from"} {
		_ = cmd.RegisterFlagCompletionFunc(name, versions) // it fails only for a flag that does not exist
	}
	return cmd
}

func schedulerConvertCommand() *cobra.Command {
	var strict bool
	cmd := &cobra.Command{
		Use:     "convert FILE",
		Short:   "Print the KubeSchedulerConfiguration for a policy (- is standard input)",
		Example: "  nodeagent scheduler convert scheduler.json > scheduler-config.yaml",
		Args:    onePolicy,
		RunE: func(cmd *cobra.Command, args []string) error {
			return scheduler.Convert(args[0], strict, policyStreams(cmd))
		},
	}
	cmd.Flags().BoolVar(&strict, "strict", false, "fail if a rule is only approximated, or is dropped")
	return cmd
}

func onePolicy(cmd *cobra.Command, args []string) error {
	if len(args) != 1 {
		return problem.New(problem.Place{}, "name one policy file: %s", cmd.UseLine())
	}
	return nil
}

func policyStreams(cmd *cobra.Command) scheduler.Streams {
	return scheduler.Streams{In: cmd.InOrStdin(), Out: cmd.OutOrStdout(), Err: cmd.ErrOrStderr()}
}
