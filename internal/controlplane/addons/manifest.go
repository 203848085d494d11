package addons

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/yaml"

	"nodeagent/internal/text/yamltext"
)

// sniffSize is how far the decoder looks for the brace that starts JSON. It is kubectl's value.
const sniffSize = 4096

// errNotObject replaces the decoder's own error, which quotes the document and so may quote a secret.
var errNotObject = errors.New("not an object with an apiVersion, a kind and a metadata.name")

// manifest is one object.
type manifest struct {
	*unstructured.Unstructured
	// place is the file or URL, and the line on which the object's document starts.
	place string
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

func (r ref) kind() schema.GroupVersionKind {
	return schema.FromAPIVersionAndKind(r.APIVersion, r.Kind)
}

// is reports whether two refs name the same object, in any version of its API group.
func (r ref) is(other ref) bool {
	return r.kind().GroupKind() == other.kind().GroupKind() && r.Name == other.Name &&
		cmp.Or(r.Namespace, metav1.NamespaceDefault) == cmp.Or(other.Namespace, metav1.NamespaceDefault)
}

func (m manifest) ref() ref {
	return ref{m.GetAPIVersion(), m.GetKind(), m.GetNamespace(), m.GetName()}
}

// parse reads a file's objects as kubectl does. It returns none if any of them is invalid.
func parse(name string, data []byte) ([]manifest, error) {
	text := transform.NewReader(bytes.NewReader(data), unicode.BOMOverride(unicode.UTF8.NewDecoder()))
	documents := yaml.NewYAMLReader(bufio.NewReader(text))
	var all []manifest
	for line := 1; ; {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return all, nil
		} else if err != nil {
			return nil, fmt.Errorf("%s:%d: this document must end with a line that has only ---", name, line)
		}
		place := fmt.Sprintf("%s:%d", name, line+leadingLines(document))
		objects, err := decode(document)
		if errors.Is(err, errNotObject) {
			return nil, fmt.Errorf("%s: %w", place, err)
		} else if err != nil {
			return nil, syntaxError(name, line, document)
		}
		for _, object := range objects {
			all = append(all, manifest{Unstructured: object, place: place})
		}
		line += bytes.Count(document, []byte("\n")) + 1 // the reader drops the "---" that ends a document
	}
}

// syntaxError says where a document that starts on some line is invalid. The decoder's own error may quote a value,
// and counts lines from the start of the document.
func syntaxError(name string, line int, document []byte) error {
	if _, fault := yamltext.Parse(document); fault != nil {
		return fmt.Errorf("%s:%d: %s", name, line+max(fault.Line, 1)-1, fault.Message)
	}
	return fmt.Errorf("%s:%d: this document cannot be converted to JSON", name, line+leadingLines(document))
}

// leadingLines counts the blank lines, comments and separators before a document's content.
func leadingLines(document []byte) (count int) {
	for line := range bytes.Lines(document) {
		if line = bytes.TrimSpace(line); len(line) > 0 && line[0] != '#' && !bytes.HasPrefix(line, []byte("---")) {
			break
		}
		count++
	}
	return count
}

// decode reads one YAML document, or a stream of JSON objects.
func decode(document []byte) (all []*unstructured.Unstructured, _ error) {
	for decoder := yaml.NewYAMLOrJSONDecoder(bytes.NewReader(document), sniffSize); ; {
		var raw json.RawMessage
		if err := decoder.Decode(&raw); errors.Is(err, io.EOF) {
			return all, nil
		} else if err != nil {
			return nil, err
		}
		if len(raw) == 0 || string(raw) == "null" {
			continue
		}
		object, err := runtime.Decode(unstructured.UnstructuredJSONScheme, raw)
		if err != nil {
			return nil, errNotObject
		}
		if all, err = flatten(all, object); err != nil {
			return nil, err
		}
	}
}

// flatten appends an object, or the items of a List.
func flatten(all []*unstructured.Unstructured, object runtime.Object) ([]*unstructured.Unstructured, error) {
	single, isSingle := object.(*unstructured.Unstructured)
	if list, ok := object.(runtime.Unstructured); ok && list.IsList() {
		err := list.EachListItem(func(item runtime.Object) (err error) {
			all, err = flatten(all, item)
			return err
		})
		return all, err
	}
	if !isSingle || single.GetAPIVersion() == "" || single.GetKind() == "" || single.GetName() == "" {
		return nil, errNotObject
	}
	return append(all, single), nil
}
