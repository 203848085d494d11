package tools

import (
	"context"
	"os"
	"os/exec"
)

// CoreDNS returns a static CoreDNS: conda-forge's if micromamba is installed, else one built here.
func CoreDNS(ctx context.Context) (string, error) {
	dir, err := Cached("coredns", func(dir string) error {
		install := condaCreate(ctx, dir, "coredns=1.8.4")
		if install.Err != nil {
			install = exec.CommandContext(ctx, "go", "install", "github.com/coredns/coredns@v1.12.1")
			install.Env = append(os.Environ(), "GOBIN="+dir+"/bin", "CGO_ENABLED=0")
		}
		_, err := Output(install)
		return err
	})
	return dir + "/bin/coredns", err
}
