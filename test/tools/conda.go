package tools

import (
	"context"
	"path/filepath"
)

// fromConda installs packages of conda-forge, and returns their prefix. It needs micromamba.
func fromConda(ctx context.Context, name string, packages ...string) (string, error) {
	return Cached(name, func(dir string) error {
		create := []string{"micromamba", "create", "-q", "-y", "-p", dir, "--override-channels", "-c", "conda-forge"}
		_, err := Run(ctx, append(create, packages...)...)
		return err
	})
}

// Moto returns a directory that holds moto_server, an imitation of AWS, and AWS's command.
func Moto(ctx context.Context) (string, error) {
	dir, err := fromConda(ctx, "moto-5.1", "moto=5.1", "flask", "flask-cors", "awscli")
	return filepath.Join(dir, "bin"), err
}

// Tofu returns a directory that holds tofu and tflint.
func Tofu(ctx context.Context) (string, error) {
	dir, err := fromConda(ctx, "opentofu-1.11", "opentofu=1.11", "tflint=0.62")
	return filepath.Join(dir, "bin"), err
}

// Providers returns a mirror that has AWS's and Google's.
func Providers(ctx context.Context) (string, error) {
	dir, err := fromConda(ctx, "providers-6.46-7.33", "terraform-provider-aws=6.46", "terraform-provider-google=7.33")
	return filepath.Join(dir, "plugins"), err
}
