package master

import (
	"net"

	"nodeagent/internal/kube"
	"nodeagent/internal/pki"

	"nodeagent/internal/units"
)

func joinPort(host, port string) string { return net.JoinHostPort(host, port) }

// etcd adds the store, and returns the API server's flags for it. It has an
// authority of its own, so that no certificate of the cluster's opens it.
func (b *builder) etcd() map[string]string {
	ca := b.authority("ETCD_CA_KEY", "etcd-ca", b.Control.EtcdCA)
	caFile, _ := paths("etcd-ca")
	server := b.issue(ca, "etcd", pki.Spec{Name: "etcd", Hosts: []string{"localhost", loopback}, Client: true})
	client := b.issue(ca, "etcd-client", pki.Spec{Name: "kube-apiserver", Client: true})

	const clientURL, peerURL, healthURL = "https://" + loopback + ":2379", "https://" + loopback + ":2380", "http://" + loopback + ":2381"
	flags := map[string]string{
		// The name and the peer URL say nothing of this VM, so the data can move to another.
		"name": "master", "initial-cluster": "master=" + peerURL,
		"data-dir":           b.stored.Data,
		"listen-client-urls": clientURL, "advertise-client-urls": clientURL,
		"listen-peer-urls": peerURL, "initial-advertise-peer-urls": peerURL,
		"listen-metrics-urls": healthURL,
		"cert-file":           server.cert, "key-file": server.key, "trusted-ca-file": caFile, "client-cert-auth": "true",
		"peer-cert-file": server.cert, "peer-key-file": server.key, "peer-trusted-ca-file": caFile, "peer-client-cert-auth": "true",
		"snapshot-count": "10000", "quota-backend-bytes": "4294967296", "logger": "zap",
	}
	conditions := []string{"RequiresMountsFor=" + b.stored.Data}
	if b.stored.Mount != "" {
		conditions = append(conditions, "AssertPathIsMountPoint="+b.stored.Mount)
	}
	units.Service{
		Name: "etcd", Description: "etcd, the cluster's store", Notify: true, Probe: healthURL + "/health",
		Command: append([]string{b.host.Programs["etcd"]}, kube.Flags{}.Over(flags)...),
		Unit:    conditions,
		Service: []string{"UMask=0077", "TimeoutStartSec=infinity", "OOMScoreAdjust=-999"},
	}.AddTo(b.plan)
	return map[string]string{"etcd-servers": clientURL, "etcd-cafile": caFile, "etcd-certfile": client.cert, "etcd-keyfile": client.key}
}

// EtcdUnit is the name of etcd's unit.
const EtcdUnit = "etcd.service"
