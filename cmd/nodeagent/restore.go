package main

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"nodeagent/internal/agent"
	"nodeagent/internal/config/settings"
	"nodeagent/internal/plan/step"
	"nodeagent/internal/text/problem"
)

func restoreCommand(o *options) *cobra.Command {
	var yes bool
	cmd := &cobra.Command{
		Use:     "restore SNAPSHOT",
		Short:   "On a master: check a snapshot, a file or a URL, and put it in place of etcd's data, which is kept",
		Example: "  nodeagent restore /var/backups/etcd/master-regular-20270101T120000Z.db",
		Args:    cobra.ExactArgs(1),
		PreRun:  func(*cobra.Command, []string) { o.steps = step.All() }, // A restore needs every step.
		RunE: o.withMetadata(func(ctx context.Context, cmd *cobra.Command, a *agent.Agent) error {
			snapshot, err := snapshotNamed(cmd.Flags().Arg(0))
			if err != nil {
				return err
			}
			handedOver, err := a.Restore(ctx, snapshot, func() error {
				return confirm(ctx, cmd, yes, "This takes the cluster back to "+snapshot+", and keeps the present data")
			})
			if err != nil {
				return err
			}
			said := "Restored."
			if handedOver {
				said = "Staged. Run the same on the other masters. " +
					"The daemon finishes the restore once all have; nodeagent status shows that."
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), said)
			return err
		}),
	}
	cmd.Flags().BoolVar(&yes, "yes", false, "do not ask")
	cmd.Flags().BoolVar(&o.force, "force", false,
		"restore it even if the keys do not open every object, or it is of another minor version")
	return cmd
}

func snapshotNamed(argument string) (string, error) {
	if !strings.Contains(argument, "://") {
		return filepath.Abs(argument)
	}
	if _, err := settings.SnapshotName(argument); err != nil {
		return "", problem.New(problem.Place{Name: "SNAPSHOT"}, "%v", err)
	}
	return argument, nil
}
