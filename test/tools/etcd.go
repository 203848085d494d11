package tools

import "context"

// DebianEtcd returns a directory with etcd and etcdctl from this machine's Debian. It does not install the packages,
// which would start a server.
func DebianEtcd(ctx context.Context) (string, error) {
	dir, err := Cached("deb-etcd", func(dir string) error {
		_, err := Run(ctx, "sh", "-ec", `mkdir "$0"; cd "$0"; apt-get download -qq etcd-server etcd-client
			for package in ./*.deb; do dpkg -x "$package" .; done`, dir)
		return err
	})
	return dir + "/usr/bin", err
}
