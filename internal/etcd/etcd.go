// Package etcd founds or joins the masters' store, and backs it up, restores and defragments it.
// It speaks to etcd's JSON gateway, which spares the binary a gRPC client.
package etcd

import (
	"os"

	"nodeagent/internal/kube/kubeapi"
	"nodeagent/internal/kube/kubeconfig"
	"nodeagent/internal/plan"
)

const loopback = plan.Loopback

// open returns a client with this member's own identity.
func open() (*kubeapi.Client, error) {
	return kubeapi.New(os.ReadFile,
		kubeconfig.Config{CAFile: plan.EtcdCA, CertFile: plan.EtcdCert, KeyFile: plan.EtcdKey})
}
