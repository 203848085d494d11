package records

import (
	"encoding/json"
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"nodeagent/internal/api"
	"nodeagent/internal/plan"
	"nodeagent/internal/rollout"
)

const (
	// Label says what a ConfigMap in plan.ControllerNamespace records: "pool" or "vm".
	Label = "nodeagent/record"
	// PoolSelector is the label selector for the records of all pools.
	PoolSelector = Label + "=pool"
	// ControlsNamespace holds the ConfigMap api.ControlsName.
	ControlsNamespace = metav1.NamespaceSystem

	// poolPrefix keeps pools' records apart from those of VMs: no name on GCE has a dot, and none on EC2 starts so.
	poolPrefix = "pool."
	poolKey    = "pool"
)

// PoolConfigMapName returns the name of a pool's ConfigMap in plan.ControllerNamespace.
func PoolConfigMapName(pool string) string { return poolPrefix + pool }

// PoolName returns the name of the pool that a ConfigMap records.
func PoolName(m *corev1.ConfigMap) string { return strings.TrimPrefix(m.Name, poolPrefix) }

// Pool returns the record in a pool's ConfigMap. It is empty, and never nil, if the record cannot be read.
func Pool(m *corev1.ConfigMap) *rollout.Pool { return new(decode[rollout.Pool](m.Data[poolKey])) }

// PoolConfigMap returns the ConfigMap that stores a pool's record. resourceVersion is empty for a new one.
func PoolConfigMap(name string, pool *rollout.Pool, resourceVersion string) *corev1.ConfigMap {
	text, _ := json.Marshal(pool) // nothing in it can fail to encode
	return &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: plan.ControllerNamespace, Name: PoolConfigMapName(name), ResourceVersion: resourceVersion,
			Labels: map[string]string{Label: "pool"},
		},
		Data: map[string]string{poolKey: string(text)},
	}
}

// Controls returns a copy of the pauses and retries in the ConfigMap api.ControlsName. It is never nil.
func Controls(m *corev1.ConfigMap) api.Controls {
	controls := api.Controls{}
	maps.Copy(controls, m.Data)
	return controls
}

// ControlsConfigMap returns a copy of the stored ConfigMap, which may be empty, with other controls in it.
func ControlsConfigMap(stored *corev1.ConfigMap, controls api.Controls) *corev1.ConfigMap {
	m := stored.DeepCopy()
	m.Namespace, m.Name, m.Data = ControlsNamespace, api.ControlsName, controls
	return m
}
