package main

import (
	"context"

	"github.com/spf13/cobra"

	"nodeagent/internal/agent"
	"nodeagent/internal/cli/doctor"
	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/node/outcome"
	"nodeagent/internal/text/problem"
)

func doctorCommand(o *options) *cobra.Command {
	var bundle string
	var image bool
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Diagnose why the node has not joined, and suggest fixes; exit 0 if nothing is wrong",
		Args:  cobra.NoArgs,
		RunE: o.onHost(func(ctx context.Context, cmd *cobra.Command, a *agent.Agent) error {
			if image && bundle != "" { // --bundle exits 0 despite problems, so a bad image would pass
				return problem.New(problem.Place{Name: "--bundle"},
					"cannot be used with --image, because a bundle describes a node")
			}
			diagnosis, err := examine(ctx, o.source.Root, image)
			if err != nil {
				return err
			}
			if bundle == "" {
				return o.print(cmd, diagnosis, diagnosis.Text(), unless(diagnosis.OK, outcome.ExitFailed))
			}
			view, err := a.View(ctx)
			if err != nil {
				return err
			}
			err = doctor.WriteBundle(ctx, o.source.Root, bundle, buildInfo().String(), diagnosis, view)
			if err != nil {
				return err
			}
			return o.print(cmd, diagnosis, diagnosis.Text()+"Wrote "+bundle+".\n", 0)
		}),
	}
	cmd.Flags().StringVar(&bundle, "bundle", "",
		"also write an archive for a bug report to `FILE`, with secrets removed; exit 0 if the archive was written")
	cmd.Flags().BoolVar(&image, "image", false,
		"check a VM image instead (this machine, or the image at --root): "+
			"report what is missing, and what must be removed before publishing")
	return cmd
}

func examine(ctx context.Context, root rootfs.FS, image bool) (doctor.Diagnosis, error) {
	if image {
		return doctor.ExamineImage(ctx, root)
	}
	return doctor.Examine(ctx, root)
}
