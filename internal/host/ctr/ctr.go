// Package ctr runs containerd's command-line client, for what the CRI cannot do: importing and pinning images, and
// killing containers without their network plugin.
package ctr

import (
	"cmp"
	"context"

	"nodeagent/internal/host/command"
	"nodeagent/internal/plan"
)

// Run runs ctr in the kubelet's namespace. If tools names no binary or socket, the defaults apply.
func Run(ctx context.Context, tools plan.Tools, args ...string) (string, error) {
	where := []string{"--namespace", "k8s.io"}
	if tools.ContainerdSocket != "" {
		where = append(where, "--address", tools.ContainerdSocket)
	}
	return command.Run(ctx, cmp.Or(tools.Ctr, "ctr"), append(where, args...)...)
}
