package lab

import (
	"context"
	"fmt"
	"runtime"

	"nodeagent/test/tools"
)

// PackContainerd puts a directory's binaries into a mirror of containerd's releases at dir.
func PackContainerd(ctx context.Context, bin, version, dir string) error {
	name := fmt.Sprintf("containerd-%s-linux-%s.tar.gz", version, runtime.GOARCH)
	return pack(ctx, bin, "bin", dir+"/v"+version, name, name+".sha256sum", "containerd containerd-shim-runc-v2 ctr")
}

// PackEtcd puts a directory's binaries into a mirror of etcd's releases at dir.
func PackEtcd(ctx context.Context, bin, version, dir string) error {
	top := fmt.Sprintf("etcd-v%s-linux-%s", version, runtime.GOARCH)
	return pack(ctx, bin, top, dir+"/v"+version, top+".tar.gz", "SHA256SUMS", "etcd etcdctl etcdutl")
}

// pack writes the archive dir/name, which has the binaries in the folder top, and the checksum file dir/sums.
func pack(ctx context.Context, bin, top, dir, name, sums, binaries string) error {
	_, err := tools.Run(ctx, "bash", "-o", "pipefail", "-ec", `mkdir -p "$2"; cd "$2"
		tar -C "$0" --transform "s,^,$1/," -c $5 | gzip -1 >"$3"
		sha256sum "$3" >"$4"`, bin, top, dir, name, sums, binaries)
	return err
}
