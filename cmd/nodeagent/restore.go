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
		Short:   "Verify an etcd snapshot (a file or URL) and restore it on this master; the old data is kept",
		Example: "  nodeagent restore /var/backups/etcd/master-regular-20270101T120000Z.db",
		Args:    cobra.ExactArgs(1),
		PreRun:  func(*cobra.Command, []string) { o.steps = step.All() }, // A restore needs every step.
		RunE: o.withMetadata(func(ctx context.Context, cmd *cobra.Command, a *agent.Agent) error {
			snapshot, err := snapshotNamed(cmd.Flags().Arg(0))
			if err != nil {
				return err
			}
			handedOver, err := a.Restore(ctx, snapshot, func() error {
				return confirm(ctx, cmd, yes,
					"This restores the cluster to the snapshot "+snapshot+", and keeps a copy of the current data")
			})
			if err != nil {
				return err
			}
			said := "Restored."
			if handedOver {
				said = "Staged. Run the same command on the other masters. " +
					"The daemon finishes the restore when every master has staged it. " +
					"Follow the progress with nodeagent status."
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), said)
			return err
		}),
	}
	cmd.Flags().BoolVar(&yes, "yes", false, "do not ask for confirmation")
	cmd.Flags().BoolVar(&o.force, "force", false,
		"restore even if the encryption keys cannot decrypt every object, "+
			"or the snapshot is from a different minor version")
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
