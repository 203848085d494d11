package yamltext

import (
	"iter"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Entries walks a mapping. Any other node has none.
func Entries(n *yaml.Node) iter.Seq2[*yaml.Node, *yaml.Node] {
	return func(yield func(key, value *yaml.Node) bool) {
		for i := 0; n.Kind == yaml.MappingNode && i < len(n.Content); i += 2 {
			if !yield(n.Content[i], n.Content[i+1]) {
				return
			}
		}
	}
}

// IsText reports whether a node is a scalar with no part that YAML parsed as a tag.
func IsText(n *yaml.Node) bool {
	return n.Kind == yaml.ScalarNode && strings.HasPrefix(n.ShortTag(), "!!")
}

// Value converts a node from Parse to maps, lists and scalars. The last of
// duplicate keys wins. Unlike the library's decoder it takes linear time.
func Value(n *yaml.Node) any {
	switch n.Kind {
	case yaml.MappingNode:
		m := make(map[string]any, len(n.Content)/2)
		for i := 0; i < len(n.Content); i += 2 {
			m[n.Content[i].Value] = Value(n.Content[i+1])
		}
		return m
	case yaml.SequenceNode:
		list := make([]any, len(n.Content))
		for i, item := range n.Content {
			list[i] = Value(item)
		}
		return list
	default:
		var scalar any
		if n.Tag == "!!timestamp" || n.Tag == "!!binary" || n.Decode(&scalar) != nil {
			return n.Value
		}
		return scalar
	}
}
