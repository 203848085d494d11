package etcd

import (
	"context"
	"os"
	"slices"
	"strings"

	"nodeagent/internal/kube/kubeapi"
	"nodeagent/internal/kube/kubeconfig"
	"nodeagent/internal/pki"
	"nodeagent/internal/plan"
	"nodeagent/internal/text/tree"
)

// page keeps a reply within tens of megabytes, as a Secret may have one.
const page = 64

type keyValues struct {
	Kvs  []struct{ Key, Value []byte }
	More bool
}

// Samples reads, as the API server, how some resources are stored.
func Samples(ctx context.Context, terms plan.Invariants, resources []string) (samples pki.Samples, err error) {
	servers := terms.EtcdServers
	if len(servers) == 0 {
		servers = []string{plan.ClientURL(loopback)}
	}
	login := kubeconfig.Config{CAFile: plan.EtcdCA, CertFile: plan.EtcdClientCert, KeyFile: plan.EtcdClientKey}
	if strings.HasPrefix(servers[0], "http:") {
		login = kubeconfig.Config{CAFile: plan.CABundle}
	}
	client, err := kubeapi.New(os.ReadFile, login)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	var folders []string
	for _, resource := range resources {
		folders = append(folders, pki.Folders(resource)...)
	}
	for _, server := range servers {
		client.Server = strings.TrimSuffix(server, "/")
		samples, err = sample(ctx, client, terms.EtcdPrefix(), slices.Compact(slices.Sorted(slices.Values(folders))))
		if err == nil {
			break
		}
	}
	return samples, err
}

func sample(ctx context.Context, client *kubeapi.Client, prefix string, folders []string) (pki.Samples, error) {
	samples := pki.Samples{}
	for _, folder := range folders {
		from := []byte(strings.TrimSuffix(prefix, "/") + folder)
		end := append(slices.Clone(from[:len(from)-1]), '/'+1)
		for reply := (keyValues{More: true}); reply.More; {
			reply = keyValues{}
			err := client.Post(ctx, "/v3/kv/range", tree.Tree{"key": from, "range_end": end, "limit": page}, &reply)
			if err != nil {
				return nil, err
			}
			for _, kv := range reply.Kvs {
				samples.Add(prefix, string(kv.Key), kv.Value)
				from = slices.Concat(kv.Key, []byte{0})
			}
		}
	}
	return samples, nil
}
