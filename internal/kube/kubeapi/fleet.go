package kubeapi

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"strings"

	"nodeagent/internal/api"
	"nodeagent/internal/config/kube"
	"nodeagent/internal/plan"
	"nodeagent/internal/rollout"
	"nodeagent/internal/text/tree"
)

// The collections of ConfigMaps that the agent uses.
const (
	SystemMaps     = "/api/v1/namespaces/kube-system/configmaps"
	ControllerMaps = "/api/v1/namespaces/" + plan.ControllerNamespace + "/configmaps"
	// RecordLabel says what one of the ControllerMaps records.
	RecordLabel = "nodeagent/record"
	// poolPrefix has a dot, which no VM's name on GCE has, and begins no name that EC2 gives.
	poolPrefix = "pool."
)

// Report returns what the Node's agent says. It is zero if that says nothing.
func (n Node) Report() (r api.Report) {
	if json.Unmarshal([]byte(n.Metadata.Annotations[api.ReportAnnotation]), &r) != nil {
		return api.Report{}
	}
	return r
}

// Member returns the Node as its fleet sees it.
func (n Node) Member() rollout.Member {
	version, _ := kube.ParseVersion(n.Status.NodeInfo.KubeletVersion) // zero until it has reported
	labels := n.Metadata.Labels
	return rollout.Member{
		Name: n.Metadata.Name, Created: n.Metadata.CreationTimestamp, Master: n.IsMaster(),
		Ready: n.Ready().Status == "True", Minor: version.Minor, Report: n.Report(),
		TrustedPool: labels[plan.PoolLabel], Attested: labels[plan.InstanceLabel] != "", Slot: labels[api.SlotLabel],
	}
}

// ConfigMap is one of the agent's.
type ConfigMap struct {
	Metadata Meta
	Data     map[string]string
}

// ReadConfigMap returns a zero one if there is none.
func (c *Client) ReadConfigMap(ctx context.Context, collection, name string) (m ConfigMap, _ error) {
	if err := c.Get(ctx, collection+"/"+name, &m); Code(err) != http.StatusNotFound {
		return m, err
	}
	return m, nil
}

// WriteConfigMap replaces one, unless it has changed since it was read, or makes it. It returns the new version.
func (c *Client) WriteConfigMap(
	ctx context.Context, collection, name, version string, labels map[string]string, data any,
) (string, error) {
	method, path := http.MethodPut, collection+"/"+name
	if version == "" {
		method, path = http.MethodPost, collection
	}
	var written ConfigMap
	object := tree.Tree{"data": data, "metadata": tree.Tree{"name": name, "labels": labels, "resourceVersion": version}}
	err := c.do(ctx, method, path, "application/json", object, &written)
	return written.Metadata.ResourceVersion, err
}

// Controls returns what people have asked of the rollouts.
func (c *Client) Controls(ctx context.Context) (api.Controls, error) {
	m, err := c.ReadConfigMap(ctx, SystemMaps, api.ControlsName)
	return m.Data, err
}

// PoolRecord is a pool's, and the version at which it was read.
type PoolRecord struct {
	*rollout.Pool
	Version string
}

func poolIn(m ConfigMap) PoolRecord {
	p := &rollout.Pool{}
	if json.Unmarshal([]byte(m.Data["pool"]), p) != nil {
		p = &rollout.Pool{}
	}
	return PoolRecord{p, m.Metadata.ResourceVersion}
}

// Pool returns a pool's record, which is blank if there is none.
func (c *Client) Pool(ctx context.Context, name string) (PoolRecord, error) {
	m, err := c.ReadConfigMap(ctx, ControllerMaps, poolPrefix+name)
	return poolIn(m), err
}

// Pools returns all pools' records, by name.
func (c *Client) Pools(ctx context.Context) (map[string]PoolRecord, error) {
	all, _, err := ListAll[ConfigMap](ctx, c, ControllerMaps, url.Values{"labelSelector": {RecordLabel + "=pool"}})
	pools := map[string]PoolRecord{}
	for _, m := range all {
		pools[strings.TrimPrefix(m.Metadata.Name, poolPrefix)] = poolIn(m)
	}
	return pools, err
}

// SavePool writes a pool's record, unless that has changed since it was read. It returns the new version.
func (c *Client) SavePool(ctx context.Context, name string, r PoolRecord) (string, error) {
	text, _ := json.Marshal(r.Pool) // nothing in it can fail to encode
	return c.WriteConfigMap(ctx, ControllerMaps, poolPrefix+name, r.Version,
		map[string]string{RecordLabel: "pool"}, map[string]string{"pool": string(text)})
}

// DeletePool removes one.
func (c *Client) DeletePool(ctx context.Context, name string) error {
	return c.Delete(ctx, ControllerMaps+"/"+poolPrefix+name)
}
