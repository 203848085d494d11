package agent

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"nodeagent/internal/kube"
	"nodeagent/internal/kube/kubeapi"
	"nodeagent/internal/render/node"
	"nodeagent/internal/sys/await"
	"nodeagent/internal/text/tree"
)

// finishNode does what the kubelet does only when it registers, or may not do at all.
func (s *starter) finishNode(ctx context.Context) error {
	labels := node.Labels(s.d.Settings)
	if s.d.Master {
		labels[kube.ControlPlane] = ""
	}
	first := s.st.Labels == nil
	if !first && !slices.Equal(s.st.Taints, s.d.Node.Taints) {
		s.Log.Warn("the changed taints were not applied, since a Node takes them only when it registers; use kubectl taint")
	}
	s.st.Taints = s.d.Node.Taints
	if !first && maps.Equal(s.st.Labels, labels) {
		return nil
	}
	patch := tree.Tree{}
	for key := range s.st.Labels {
		patch[key] = nil
	}
	for key, value := range labels {
		patch[key] = value
	}
	return s.withAPI(ctx, "the Node to take its labels", func(ctx context.Context, api *kubeapi.Client) error {
		if err := checkNotNewer(ctx, api, s.d); err != nil {
			return await.Stop(err)
		}
		if err := api.Patch(ctx, kubeapi.NodePath(s.d.Name), tree.Tree{"metadata": tree.Tree{"labels": patch}}); err != nil {
			return fmt.Errorf("labelling the Node: %w", err)
		}
		s.st.Labels = labels
		return nil
	})
}
