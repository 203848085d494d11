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

	"nodeagent/internal/upstream"
)

// The releases that images get by default. EtcdSteps is sorted oldest first.
var (
	NewestKubernetes = upstream.Kubernetes.Version()
	NewestContainerd = upstream.Containerd.Version()
	EtcdSteps        = upstream.Etcd.Versions
)

// PreviousKubernetes is the release from which the lab upgrades to NewestKubernetes.
const PreviousKubernetes = "1.36.3"

// ReadyMade is the newest release of Kubernetes that conda-forge has. Later ones are built from source.
const ReadyMade = "1.34.3"

// Full says that tests run the newest releases, which take long to build, in place of ready-made ones.
var Full = os.Getenv("FULL") != ""

// Current is the Kubernetes release that tests run unless they name another.
var Current = map[bool]string{false: ReadyMade, true: NewestKubernetes}[Full]

// Binaries are the programs of a release that tests use.
var Binaries = []string{
	"kubelet", "kube-proxy", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubeadm", "kubectl",
}

// Kubernetes returns a directory that holds a release's binaries. KUBE_BIN_DIR
// stands in for Current. Others come from conda-forge or from source
// if micromamba is installed, else from the official release.
func Kubernetes(ctx context.Context, version string) (string, error) {
	if dir := os.Getenv("KUBE_BIN_DIR"); dir != "" && version == Current {
		return filepath.Abs(dir)
	}
	_, noConda := exec.LookPath("micromamba")
	if noConda == nil && version[:len("1.NN")] > ReadyMade[:len("1.NN")] {
		return builtKubernetes(ctx, version)
	}
	dir, err := Cached("kubernetes-"+version, func(dir string) error {
		if noConda != nil {
			base := upstream.Kubernetes.Base + "/v" + version + "/bin/linux/" + runtime.GOARCH
			return download(ctx, base, filepath.Join(dir, "bin"))
		}
		packages := []string{"kubernetes-server=" + version}
		if version == ReadyMade {
			packages = append(packages, "kubernetes-client="+version)
		}
		_, err := Output(condaCreate(ctx, dir, packages...))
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
