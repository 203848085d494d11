package tools

import (
	"context"
	"maps"
	"slices"
	"strings"

	"nodeagent/internal/upstream"
)

// AWSController returns the path of AWS's cloud controller manager, built from the source of its newest image.
func AWSController(ctx context.Context) (string, error) {
	const module = "k8s.io/cloud-provider-aws"
	tags := upstream.AWSController.Tags
	version := strings.TrimPrefix(tags[slices.Max(slices.Collect(maps.Keys(tags)))], "v")
	// With Kubernetes' own versions of the modules that they share, most of it has been compiled already.
	s := kubernetesSource(NewestKubernetes,
		map[string]string{"controller": module + "/cmd/aws-cloud-controller-manager"})
	s.modules = append(s.modules, module+"@v"+version)
	dir, err := s.cached(ctx, "aws-controller-"+version)
	return dir + "/controller", err
}
