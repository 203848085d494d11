package tools

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
)

// Current is the Kubernetes release that tests run unless they name another.
const Current = "1.34.3"

// Binaries are the programs of a release that tests use.
var Binaries = []string{
	"kubelet", "kube-proxy", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubeadm", "kubectl",
}

// Kubernetes returns a directory that holds a release's binaries. KUBE_BIN_DIR
// stands in for Current. Others come from conda-forge if micromamba is
// installed, else from the official release.
func Kubernetes(ctx context.Context, version string) (string, error) {
	if dir := os.Getenv("KUBE_BIN_DIR"); dir != "" && version == Current {
		return filepath.Abs(dir)
	}
	dir, err := Cached("kubernetes-"+version, func(dir string) error {
		if _, err := exec.LookPath("micromamba"); err != nil {
			base := "https://dl.k8s.io/release/v" + version + "/bin/linux/" + runtime.GOARCH
			return download(ctx, base, filepath.Join(dir, "bin"))
		}
		args := []string{
			"micromamba", "create", "-q", "-y", "-p", dir, "--override-channels", "-c", "conda-forge",
			"kubernetes-server=" + version,
		}
		if version == Current {
			args = append(args, "kubernetes-client="+version)
		}
		_, err := Run(ctx, args...)
		return err
	})
	return filepath.Join(dir, "bin"), err
}

func download(ctx context.Context, base, dir string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	for _, name := range Binaries {
		want, err := get(ctx, base+"/"+name+".sha256")
		if err != nil {
			return err
		}
		program, err := get(ctx, base+"/"+name)
		if err != nil {
			return err
		}
		if got := fmt.Sprintf("%x", sha256.Sum256(program)); got != strings.TrimSpace(string(want)) {
			return fmt.Errorf("%s has the SHA-256 %s, not %s", name, got, want)
		}
		if err := os.WriteFile(filepath.Join(dir, name), program, 0o755); err != nil {
			return err
		}
	}
	return nil
}

func get(ctx context.Context, url string) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s: %s", url, resp.Status)
	}
	return io.ReadAll(resp.Body)
}
