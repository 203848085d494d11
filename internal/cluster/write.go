package cluster

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"nodeagent/internal/plan"
	"nodeagent/internal/problem"
	"nodeagent/internal/rootfs"
)

// Write puts all the files into dir, or none. It never overwrites.
func Write(dir string, files []plan.File) error {
	if dir == "" {
		return problem.New(problem.Place{Name: "--out"}, "give a directory for the cluster's files")
	}
	var problems problem.List
	for _, f := range files {
		if _, err := os.Lstat(filepath.Join(dir, f.Path)); err == nil {
			problems.Errorf(problem.Place{Source: filepath.Join(dir, f.Path)}, "exists, and may hold a cluster's only keys, so it is never overwritten; choose another --out")
		}
	}
	if len(problems) > 0 {
		return problems
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return problem.New(problem.Place{Name: "--out"}, "%v", err)
	}
	for i, f := range files {
		if err := create(filepath.Join(dir, f.Path), f); err != nil {
			for _, made := range files[:i] {
				os.Remove(filepath.Join(dir, made.Path))
			}
			return err
		}
	}
	return rootfs.Sync(dir)
}

func create(path string, f plan.File) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, f.Mode)
	if err != nil {
		return err
	}
	_, err = file.Write(f.Data)
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		os.Remove(path)
	}
	return err
}

// Advice says what the files are, and what to do next.
func Advice(dir string) string {
	return fmt.Sprintf(`Wrote the cluster's files to %[1]s. All of them are secret:

  master.kube-env    holds the CA's key, so its reader owns the cluster
  node.kube-env      lets its reader join a node, under any name
  admin.kubeconfig   is an administrator's login, for a year

Give each VM its kube-env: as the attribute kube-env on GCE, and as user data on AWS and OpenStack.
Metadata can be read by every process on the VM, and by whoever may describe it: compute.instances.get on GCE,
ec2:DescribeInstanceAttribute on AWS, and the cloud's administrators on OpenStack. To keep secrets out of it,
use KUBE_ENV_URL or NAME_FILE.

The master gives each node a pod range. Traffic between nodes needs one of:

  alias ranges   on GCE: give each VM one, and set ENABLE_IP_ALIASES true and ALLOCATE_NODE_CIDRS false
  cloud routes   one to each node for its range, made by you or by a cloud controller (CLOUD_PROVIDER_FLAG: external)
  an add-on      set NETWORK_PROVIDER: cni, and deploy one such as Flannel, Calico or Cilium

Then: kubectl --kubeconfig %[2]s get nodes
`, dir, filepath.Join(dir, "admin.kubeconfig"))
}
