package tools

import (
	"context"
	"path/filepath"
)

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

// Moto returns a directory that holds moto_server, an imitation of AWS, and AWS's command. It needs micromamba.
func Moto(ctx context.Context) (string, error) {
	dir, err := Cached("moto-5.1", func(dir string) error {
		_, err := Run(ctx, "micromamba", "create", "-q", "-y", "-p", dir, "--override-channels", "-c", "conda-forge",
			"moto=5.1", "flask", "flask-cors", "awscli")
		return err
	})
	return filepath.Join(dir, "bin"), err
}
