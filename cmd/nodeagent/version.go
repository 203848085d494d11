package main

import (
	"cmp"
	"fmt"
	"runtime"

	"github.com/spf13/cobra"

	"nodeagent/internal/config/kube"
)

// version is set by the Makefile.
var version string

type build struct {
	Version  string `json:"version"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
	// Oldest and Newest are the Kubernetes releases whose flags the agent knows.
	Oldest string `json:"oldestKubernetes"`
	Newest string `json:"newestKubernetes"`
}

func buildInfo() build {
	platform := runtime.GOOS + "/" + runtime.GOARCH
	return build{cmp.Or(version, "devel"), runtime.Version(), platform, kube.Oldest.Text, kube.Newest.Text}
}

func (b build) String() string {
	return fmt.Sprintf("nodeagent %s (%s, %s)\n", b.Version, b.Go, b.Platform)
}

func versionCommand(o *options) *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return o.print(cmd, buildInfo(), buildInfo().String(), 0) },
	}
}
