package tools

import "context"

// AWSController returns the path of AWS's cloud controller manager.
func AWSController(ctx context.Context) (string, error) {
	const module, version = "k8s.io/cloud-provider-aws", "1.37.1"
	// With Kubernetes' own versions of the modules that they share, most of it has been compiled already.
	s := kubernetesSource(NewestKubernetes,
		map[string]string{"controller": module + "/cmd/aws-cloud-controller-manager"})
	s.modules = append(s.modules, module+"@v"+version)
	dir, err := s.cached(ctx, "aws-controller-"+version)
	return dir + "/controller", err
}
