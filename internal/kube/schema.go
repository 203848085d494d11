package kube

import (
	_ "embed"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"go.yaml.in/yaml/v3"

	"nodeagent/internal/text/problem"
	"nodeagent/internal/text/tree"
	"nodeagent/internal/text/yamltext"
)

// fieldsText has a line "KIND.path type" for each field. A list's elements are
// at path[] and a map's values at path.*. TestFieldTable generates it.
//
//go:embed fields.txt
var fieldsText string

var fieldTypes = sync.OnceValue(func() map[string]string {
	types := map[string]string{}
	for line := range strings.Lines(fieldsText) {
		path, kind, _ := strings.Cut(strings.TrimSpace(line), " ")
		types[path] = kind
	}
	return types
})

// Schema is one kind of configuration file.
type Schema struct {
	APIVersion string
	Kind       string
}

// The components' configuration files.
var (
	KubeletSchema   = Schema{"kubelet.config.k8s.io/v1beta1", "KubeletConfiguration"}
	ProxySchema     = Schema{"kubeproxy.config.k8s.io/v1alpha1", "KubeProxyConfiguration"}
	SchedulerSchema = Schema{"kubescheduler.config.k8s.io/v1", "KubeSchedulerConfiguration"}

	AuditSchema          = Schema{"audit.k8s.io/v1", "Policy"}
	AuthenticationSchema = Schema{"apiserver.config.k8s.io/v1", "AuthenticationConfiguration"}
)

// New returns an empty document.
func (s Schema) New() tree.Tree { return tree.Tree{"apiVersion": s.APIVersion, "kind": s.Kind} }

// Report receives a fault in an overlay, with its line in the YAML.
type Report func(line int, message string)

// Decode reads an overlay, and reports each unknown or mistyped field.
func (s Schema) Decode(root *yaml.Node, report Report) tree.Tree {
	overlay, _ := decode(root, s.Kind, "", report).(tree.Tree)
	for field, want := range s.New() {
		// The API server's kept their fields.
		if got, ok := overlay[field]; ok && got != want && got != fmt.Sprint(want, "beta1") {
			report(root.Line, fmt.Sprintf("%s is %.80q; it must be %s, or left out", field, got, want))
		}
		delete(overlay, field)
	}
	return overlay
}

// decode converts the node at a path of the schema. Messages call it shown.
func decode(n *yaml.Node, path, shown string, report Report) any {
	kind := fieldTypes()[path]
	switch {
	case yamltext.IsNull(n):
		return nil
	case kind == "any":
		return yamltext.Value(n)
	case (kind == "object" || kind == "map") && n.Kind == yaml.MappingNode:
		return decodeMapping(n, path, shown, report)
	case kind == "list" && n.Kind == yaml.SequenceNode:
		list := []any{}
		for i, item := range n.Content {
			if value := decode(item, path+"[]", fmt.Sprintf("%s[%d]", shown, i), report); value != nil {
				list = append(list, value)
			}
		}
		return list
	case n.Kind == yaml.ScalarNode && styleFits(n, path, kind):
		if value, ok := scalar(path, n.Value); ok {
			return value
		}
	}
	report(n.Line, strings.TrimSpace(shown+" must be "+describe(path)))
	return nil
}

// styleFits refuses "110" for a number and 110 for a word, as the components
// do. A number is let into a map of strings, where people write cpu: 1.
func styleFits(n *yaml.Node, path, kind string) bool {
	switch kind {
	case "int", "long", "uint", "float", "bool":
		return n.Style == 0
	case "string":
		return n.Tag == "!!str" || n.Tag == "!!timestamp" || strings.HasSuffix(path, ".*")
	}
	return true
}

func decodeMapping(n *yaml.Node, path, shown string, report Report) tree.Tree {
	out := tree.Tree{}
	for i := 0; i < len(n.Content); i += 2 {
		key := n.Content[i].Value
		child, name := path+"."+key, strings.TrimPrefix(shown+"."+key, ".")
		if fieldTypes()[path] == "map" {
			child = path + ".*"
		} else if fieldTypes()[child] == "" || strings.ContainsAny(key, ".[") {
			report(n.Content[i].Line, fmt.Sprintf("unknown field %.80q%s", name, problem.Suggest(key, fieldsOf(path))))
			continue
		}
		if value := decode(n.Content[i+1], child, name, report); value != nil {
			out[key] = value
		}
	}
	return out
}

func fieldsOf(path string) []string {
	var names []string
	for full := range fieldTypes() {
		if name, ok := strings.CutPrefix(full, path+"."); ok && !strings.ContainsAny(name, ".[") {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// choices holds the fields whose Go type is a string but that take few values.
var choices = map[string][]string{
	"KubeletConfiguration.cgroupDriver":       {"systemd", "cgroupfs"},
	"KubeletConfiguration.hairpinMode":        {"promiscuous-bridge", "hairpin-veth", "none"},
	"KubeletConfiguration.authorization.mode": {"Webhook", "AlwaysAllow"},
	"KubeProxyConfiguration.mode":             {"iptables", "ipvs", "nftables", ""},
}

func scalar(path, text string) (any, bool) {
	var (
		value any = text
		err   error
	)
	switch fieldTypes()[path] {
	case "string":
		return text, choices[path] == nil || slices.Contains(choices[path], text)
	case "bool":
		return yamltext.Bool(text)
	case "int":
		value, err = strconv.ParseInt(text, 10, 32)
	case "long":
		value, err = strconv.ParseInt(text, 10, 64)
	case "uint":
		value, err = strconv.ParseUint(text, 10, 32)
	case "float":
		value, err = ParseQuantity(text)
	case "duration":
		_, err = time.ParseDuration(text)
	case "quantity":
		_, err = ParseQuantity(text)
	default:
		return nil, false
	}
	return value, err == nil
}

func describe(path string) string {
	if words := choices[path]; words != nil {
		return "one of " + strings.TrimSuffix(strings.Join(words, ", "), ", ")
	}
	return map[string]string{
		"object": "a mapping", "map": "a mapping", "list": "a list", "string": "a string",
		"bool": "true or false, without quotes", "float": "a number, without quotes",
		"int": "a whole number, without quotes", "long": "a whole number, without quotes",
		"uint":     "a whole number that is not negative, without quotes",
		"duration": "a duration with a unit, such as 30s", "quantity": "a quantity, such as 1Gi",
	}[fieldTypes()[path]]
}
