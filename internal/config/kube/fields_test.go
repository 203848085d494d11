package kube_test

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	apiserverconfig "k8s.io/apiserver/pkg/apis/apiserver/v1"
	audit "k8s.io/apiserver/pkg/apis/audit/v1"
	proxyconfig "k8s.io/kube-proxy/config/v1alpha1"
	schedulerconfig "k8s.io/kube-scheduler/config/v1"
	kubeletconfig "k8s.io/kubelet/config/v1beta1"

	"nodeagent/test/golden"
)

// TestFieldTable derives the table of configuration fields from Kubernetes'
// own types, which are too heavy to link into the agent.
func TestFieldTable(t *testing.T) {
	var lines []string
	for _, root := range []reflect.Type{
		reflect.TypeFor[kubeletconfig.KubeletConfiguration](),
		reflect.TypeFor[proxyconfig.KubeProxyConfiguration](),
		reflect.TypeFor[schedulerconfig.KubeSchedulerConfiguration](),
		reflect.TypeFor[apiserverconfig.AuthenticationConfiguration](),
		reflect.TypeFor[audit.Policy](),
	} {
		describeType(&lines, root.Name(), root)
	}
	slices.Sort(lines)
	golden.Check(t, "fields.txt", []byte(strings.Join(slices.Compact(lines), "")))
}

var leafTypes = map[string]string{
	"v1.Duration": "duration", "v1.TimeOrMetaDuration": "any",
	"v1.Time": "string", "runtime.RawExtension": "any", "v1.ObjectMeta": "any",
	"resource.Quantity": "quantity", "resource.QuantityValue": "quantity", "[]uint8": "string",
}

func describeType(lines *[]string, path string, t reflect.Type) {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	kind, isLeaf := leafTypes[t.String()]
	switch {
	case isLeaf:
	case t.Kind() == reflect.Struct:
		kind = "object"
		for field := range t.Fields() {
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			describeType(lines, strings.TrimSuffix(path+"."+name, "."), field.Type)
		}
	case t.Kind() == reflect.Slice:
		kind = "list"
		describeType(lines, path+"[]", t.Elem())
	case t.Kind() == reflect.Map:
		kind = "map"
		describeType(lines, path+".*", t.Elem())
	default:
		kind = map[reflect.Kind]string{
			reflect.Bool: "bool", reflect.String: "string",
			reflect.Int: "long", reflect.Int32: "int", reflect.Int64: "long",
			reflect.Uint32: "uint", reflect.Float32: "float", reflect.Float64: "float",
		}[t.Kind()]
	}
	if kind == "" {
		panic(fmt.Sprintf("%s: no name for the type %s", path, t))
	}
	*lines = append(*lines, path+" "+kind+"\n")
}
