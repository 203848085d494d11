package addons

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"

	"go.yaml.in/yaml/v3"

	"nodeagent/internal/text/yamltext"
)

// manifest is one object.
type manifest struct {
	APIVersion string `yaml:"apiVersion"`
	Kind       string
	Metadata   struct{ Name, Namespace string }

	place string
	node  *yaml.Node
	// source is the sourceOf the URL that it came from, or "" for the image.
	source string
}

// ref names an object as a manifest does. It is stored in the inventory.
type ref struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Namespace  string `json:"namespace,omitempty"`
	Name       string `json:"name"`
}

// is holds for two versions of one object.
func (r ref) is(other ref) bool {
	return r.Kind == other.Kind && r.Name == other.Name &&
		cmp.Or(r.Namespace, "default") == cmp.Or(other.Namespace, "default")
}

func (m manifest) ref() ref { return ref{m.APIVersion, m.Kind, m.Metadata.Namespace, m.Metadata.Name} }

// parse reads a file's objects, or none if it has a fault.
func parse(name string, data []byte) ([]manifest, error) {
	var all []manifest
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var doc yaml.Node
		if err := decoder.Decode(&doc); errors.Is(err, io.EOF) {
			return all, nil
		} else if err != nil {
			fault := yamltext.SyntaxError(err, data) // the library's own error may quote a value
			return nil, fmt.Errorf("%s:%d: %s", name, max(fault.Line, 1), fault.Message)
		}
		found, err := objects(name, doc.Content[0])
		if err != nil {
			return nil, err
		}
		all = append(all, found...)
	}
}

func objects(name string, node *yaml.Node) ([]manifest, error) {
	if yamltext.IsNull(node) {
		return nil, nil
	}
	m := manifest{place: fmt.Sprintf("%s:%d", name, node.Line), node: node}
	var list struct{ Items []yaml.Node }
	err := node.Decode(&m)
	if err == nil && strings.HasSuffix(m.Kind, "List") && m.Metadata.Name == "" && node.Decode(&list) == nil {
		var all []manifest
		for _, item := range list.Items {
			found, err := objects(name, &item)
			if err != nil {
				return nil, err
			}
			all = append(all, found...)
		}
		return all, nil
	}
	if err != nil || m.APIVersion == "" || m.Kind == "" || m.Metadata.Name == "" {
		return nil, errors.New(m.place + ": not an object with an apiVersion, a kind and a metadata.name")
	}
	return []manifest{m}, nil
}
