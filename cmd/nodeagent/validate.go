package main

import (
	"time"

	"github.com/spf13/cobra"

	"nodeagent/internal/cli/validate"
	"nodeagent/internal/metadata"
	"nodeagent/internal/node/outcome"
	"nodeagent/internal/source"
)

func validateCommand(o *options) *cobra.Command {
	return &cobra.Command{
		Use:   "validate FILE...",
		Short: "Check a kube-env or user data offline (- is standard input)",
		Long: "Check a kube-env or user data offline, and list every problem at once. - is standard input.\n" +
			"Of several files, such as a base and a pool's, a later NAME replaces an earlier, and NAME+ adds.\n" +
			"--cloud also holds the last to that cloud's size limit, and --root reads that image's defaults first.",
		Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			on, err := metadata.ParseCloud(o.source.Cloud)
			if err != nil {
				return err
			}
			documents, err := source.Offline(args, cmd.InOrStdin(), o.source.Root)
			if err != nil {
				return err
			}
			verdict := validate.Documents(documents, on, o.steps, time.Now())
			return o.print(cmd, verdict, verdict.Text(), unless(verdict.Valid, outcome.ExitBadInput))
		},
	}
}
