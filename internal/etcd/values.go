package etcd

import (
	"context"
	"slices"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"

	"nodeagent/internal/pki"
	"nodeagent/internal/plan"
)

// pageSize keeps a reply within tens of megabytes, as one Secret can hold a megabyte.
const pageSize = 64

// Samples reads how some resources are encrypted in etcd. It uses the API server's endpoints and certificate, so it
// also works with an external etcd.
func Samples(ctx context.Context, invariants plan.Invariants, resources []string) (_ pki.Samples, err error) {
	servers := invariants.EtcdServers
	if len(servers) == 0 {
		servers = []string{plan.ClientURL(plan.Loopback)}
	}
	var c connector
	if !strings.HasPrefix(servers[0], "http:") {
		if c, err = newConnector(plan.EtcdCA, plan.EtcdClientCert, plan.EtcdClientKey); err != nil {
			return nil, err
		}
	}
	var folders []string
	for _, resource := range resources {
		folders = append(folders, pki.Folders(resource)...)
	}
	slices.Sort(folders)
	folders = slices.Compact(folders)
	for _, server := range servers {
		samples := pki.Samples{}
		err = c.each(ctx, server, invariants.EtcdPrefix(), folders, func(key string, value []byte) {
			samples.Add(invariants.EtcdPrefix(), key, value)
		})
		if err == nil {
			return samples, nil
		}
	}
	return nil, err
}

// each calls see with every key in some folders under a prefix.
func (c connector) each(ctx context.Context, url, prefix string, folders []string, see func(string, []byte)) error {
	return c.call(ctx, url, func(client *clientv3.Client) error {
		for _, folder := range folders {
			from := strings.TrimSuffix(prefix, "/") + folder
			within := clientv3.WithRange(clientv3.GetPrefixRangeEnd(from))
			for more := true; more; {
				ctx, cancel := context.WithTimeout(ctx, requestTimeout)
				page, err := client.Get(ctx, from, within, clientv3.WithLimit(pageSize))
				cancel()
				if err != nil {
					return err
				}
				for _, kv := range page.Kvs {
					see(string(kv.Key), kv.Value)
					from = string(kv.Key) + "\x00"
				}
				more = page.More
			}
		}
		return nil
	})
}
