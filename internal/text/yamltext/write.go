// Package yamltext reads YAML within limits, and writes YAML that readers of
// version 1.1 (Salt, Kubernetes) and 1.2 understand alike. It does no I/O.
package yamltext

import (
	"bytes"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"

	"nodeagent/internal/text/pattern"
)

// Quoted is a string that is written in quotes even if it needs none.
type Quoted string

// Entry is one key of an Ordered mapping.
type Entry struct {
	Key   string
	Value any
}

// Ordered is a mapping that keeps its order. Go maps are written sorted.
type Ordered []Entry

// Marshal writes maps, lists and scalars, so that every string reads back as
// the same string.
func Marshal(value any) []byte {
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	if err := encoder.Encode(toNode(value)); err != nil {
		panic(fmt.Sprintf("encoding YAML: %v", err)) // toNode makes only nodes that encode
	}
	return out.Bytes()
}

func toNode(value any) *yaml.Node {
	switch v := value.(type) {
	case nil:
		return &yaml.Node{Kind: yaml.ScalarNode, Value: "null"}
	case Quoted:
		return quoted(string(v))
	case Ordered:
		node := &yaml.Node{Kind: yaml.MappingNode}
		for _, e := range v {
			node.Content = append(node.Content, text(e.Key), toNode(e.Value))
		}
		return node
	}
	switch v := reflect.ValueOf(value); v.Kind() {
	case reflect.String:
		return text(v.String())
	case reflect.Slice:
		node := &yaml.Node{Kind: yaml.SequenceNode}
		for _, item := range v.Seq2() {
			node.Content = append(node.Content, toNode(item.Interface()))
		}
		return node
	case reflect.Map:
		return toNode(sorted(v))
	default:
		return &yaml.Node{Kind: yaml.ScalarNode, Value: fmt.Sprint(value)}
	}
}

func sorted(m reflect.Value) Ordered {
	values := map[string]any{}
	for key, value := range m.Seq2() {
		values[key.String()] = value.Interface()
	}
	var entries Ordered
	for _, key := range slices.Sorted(maps.Keys(values)) {
		entries = append(entries, Entry{key, values[key]})
	}
	return entries
}

var plainWord = pattern.Lazy(`^[A-Za-z/]([A-Za-z0-9_./:-]*[A-Za-z0-9_/])?$`)

func text(s string) *yaml.Node {
	_, isBool := Bool(s)
	if plainWord().MatchString(s) && !isBool && !strings.EqualFold(s, "null") {
		return &yaml.Node{Kind: yaml.ScalarNode, Value: s}
	}
	return quoted(s)
}

func quoted(s string) *yaml.Node {
	s = strings.ToValidUTF8(s, "\uFFFD")
	style := yaml.SingleQuotedStyle
	// Only double quotes have escapes. In single ones a line break is folded.
	if strings.ContainsFunc(s, func(r rune) bool { return !unicode.IsPrint(r) }) {
		style = yaml.DoubleQuotedStyle
	}
	return &yaml.Node{Kind: yaml.ScalarNode, Value: s, Style: style}
}

// Bool reads a boolean in any YAML spelling.
func Bool(s string) (value, ok bool) {
	switch strings.ToLower(s) {
	case "true", "yes", "y", "on":
		return true, true
	case "false", "no", "n", "off":
		return false, true
	}
	return false, false
}
