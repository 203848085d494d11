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
		Short: "Say why the node has not joined, and what to do; exit 0 if nothing is wrong",
		Args:  cobra.NoArgs,
		RunE: o.onHost(func(ctx context.Context, cmd *cobra.Command, a *agent.Agent) error {
			if image && bundle != "" { // it would exit 0 whatever was found, and let a bad image through
				return problem.New(problem.Place{Name: "--bundle"}, "is for a node, and cannot go with --image")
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
		"also write an archive for a bug report, with no secret in it, to `FILE`; then exit 0 once it is written")
	cmd.Flags().BoolVar(&image, "image", false,
		"say instead what this builder, or the image at --root, lacks or must not be published with")
	return cmd
}

func examine(ctx context.Context, root rootfs.FS, image bool) (doctor.Diagnosis, error) {
	if image {
		return doctor.ExamineImage(ctx, root)
	}
	return doctor.Examine(ctx, root)
}
