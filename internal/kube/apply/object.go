// Package apply writes objects of any kind with server-side apply, and prunes the agent's own objects.
// It touches only the API server.
package apply

import (
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"nodeagent/internal/kube/client"
)

// Address says where an object is in the API.
type Address struct {
	Resource schema.GroupVersionResource
	// Namespace is empty for a cluster-scoped object.
	Namespace, Name string
}

// ParsePath reads an object's URL path, which is how plans and the stored state name objects.
func ParsePath(path string) (Address, error) {
	var a Address
	parts := strings.Split(path, "/")
	for i, part := range parts {
		if plain, err := url.PathUnescape(part); err == nil {
			parts[i] = plain
		}
	}
	switch {
	case strings.HasPrefix(path, "/api/"):
		a.Resource.Version, parts = parts[2], parts[3:]
	case strings.HasPrefix(path, "/apis/") && len(parts) > 3:
		a.Resource.Group, a.Resource.Version, parts = parts[2], parts[3], parts[4:]
	default:
		parts = nil
	}
	if len(parts) == 4 && parts[0] == "namespaces" {
		a.Namespace, parts = parts[1], parts[2:]
	}
	if len(parts) != 2 {
		return Address{}, fmt.Errorf("%q is not the path of an API object", path)
	}
	a.Resource.Resource, a.Name = parts[0], parts[1]
	return a, nil
}

// Path returns the object's URL path.
func (a Address) Path() string {
	path := groupPath(a.Resource.GroupVersion())
	if a.Namespace != "" {
		path += "/namespaces/" + url.PathEscape(a.Namespace)
	}
	return path + "/" + a.Resource.Resource + "/" + url.PathEscape(a.Name)
}

func groupPath(gv schema.GroupVersion) string {
	if gv.Group == "" {
		return "/api/" + gv.Version
	}
	return "/apis/" + gv.String()
}

// AnyVersion returns a key that is the same for all API versions of one object.
func (a Address) AnyVersion() Address {
	a.Resource.Version = ""
	return a
}

func (a Address) in(api *client.Client) dynamic.ResourceInterface {
	return api.Dynamic.Resource(a.Resource).Namespace(a.Namespace)
}

// Get reads an object.
func Get(ctx context.Context, api *client.Client, a Address) (*unstructured.Unstructured, error) {
	object, err := a.in(api).Get(ctx, a.Name, metav1.GetOptions{})
	return object, client.Explain(err)
}

// Object applies an object, and takes over any of its fields that another manager set.
// Its error quotes none of the object's values.
func Object(ctx context.Context, api *client.Client, a Address, body map[string]any) error {
	data, err := json.Marshal(body)
	if err != nil {
		return err
	}
	if err := checkSecret(a, data); err != nil {
		return withoutValues(err)
	}
	_, err = a.in(api).Patch(ctx, a.Name, types.ApplyPatchType, data,
		metav1.PatchOptions{FieldManager: client.FieldManager, Force: new(true)})
	return withoutValues(err)
}

// Delete removes an object, if it exists. The garbage collector then removes what the object owns.
func Delete(ctx context.Context, api *client.Client, a Address) error {
	options := metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)}
	return withoutValues(client.IgnoreNotFound(a.in(api).Delete(ctx, a.Name, options)))
}
