package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"

	"nodeagent/test/tools"
)

// PackContainerd puts a directory's programs in dir as containerd's makers publish them.
func PackContainerd(ctx context.Context, bin, version, dir string) error {
	name := fmt.Sprintf("containerd-%s-linux-%s.tar.gz", version, runtime.GOARCH)
	return pack(ctx, bin, "bin", dir+"/v"+version, name, name+".sha256sum", "containerd containerd-shim-runc-v2 ctr")
}

// PackEtcd does the same for etcd.
func PackEtcd(ctx context.Context, bin, version, dir string) error {
	top := fmt.Sprintf("etcd-v%s-linux-%s", version, runtime.GOARCH)
	return pack(ctx, bin, top, dir+"/v"+version, top+".tar.gz", "SHA256SUMS", "etcd etcdctl etcdutl")
}

func pack(ctx context.Context, bin, top, dir, name, sums, programs string) error {
	_, err := tools.Run(ctx, "sh", "-ec", `mkdir -p "$2"; cd "$2"
		tar -C "$0" --transform "s,^,$1/," -c $5 | gzip -1 >"$3"
		sha256sum "$3" >"$4"`, bin, top, dir, name, sums, programs)
	return err
}

// Releases returns the variables with which the provisioning script bakes the programs that the tests run.
// It puts what the script is to download in a directory of the root that is being provisioned.
func Releases(ctx context.Context, root, dir string) ([]string, error) {
	variables := []string{
		"KUBERNETES_VERSION=v" + tools.Current, "PAUSE_IMAGE=", "ECR_PROVIDER_URL=", "GCP_PROVIDER_URL=",
	}
	if !tools.Full {
		return append(variables, "CONTAINERD_VERSION=", "ETCD_VERSIONS="), nil
	}
	name := fmt.Sprint("releases-", tools.NewestContainerd, "-", strings.Join(tools.EtcdSteps, "-"))
	packed, err := tools.Cached(name, func(dir string) error {
		bin, err := tools.Containerd(ctx, tools.NewestContainerd)
		errs := []error{err, PackContainerd(ctx, bin, tools.NewestContainerd, dir)}
		for _, version := range tools.EtcdSteps {
			bin, err := tools.Etcd(ctx, version)
			errs = append(errs, err, PackEtcd(ctx, bin, version, dir))
		}
		return errors.Join(errs...)
	})
	if err == nil {
		err = os.CopyFS(root+dir+"/releases", os.DirFS(packed))
	}
	// The versions are the script's own, so it fails if the tests' have fallen behind.
	url := "file://" + dir + "/releases"
	return append(variables, "CONTAINERD_URL="+url, "ETCD_URL="+url), err
}
