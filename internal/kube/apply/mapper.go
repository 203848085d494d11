package apply

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/restmapper"

	"nodeagent/internal/kube/client"
)

// ErrNoKind says that the API server does not serve a kind.
var ErrNoKind = errors.New("no such kind")

// Mapper finds objects' addresses from their kinds. It remembers what it has discovered, so make a new one to see
// new kinds.
//
// It discovers only the group versions that it is asked about. client-go's discovery of all groups leaves out an API
// that is down, and its kinds would then look as if they had been removed.
type Mapper struct {
	api   *client.Client
	known map[schema.GroupVersion]meta.RESTMapper
}

// NewMapper returns a Mapper that has discovered nothing yet.
func NewMapper(api *client.Client) *Mapper {
	return &Mapper{api: api, known: map[schema.GroupVersion]meta.RESTMapper{}}
}

// Address returns where an object is. A namespaced object without a namespace is in "default".
func (m *Mapper) Address(ctx context.Context, kind schema.GroupVersionKind, namespace, name string) (Address, error) {
	gv := kind.GroupVersion()
	if m.known[gv] == nil {
		mapper, err := m.discover(ctx, gv)
		if err != nil {
			return Address{}, fmt.Errorf("looking up %s: %w", gv, client.Explain(err))
		}
		m.known[gv] = mapper
	}
	mapping, err := m.known[gv].RESTMapping(kind.GroupKind(), kind.Version)
	if meta.IsNoMatchError(err) {
		return Address{}, fmt.Errorf("%s has %w", gv, ErrNoKind)
	} else if err != nil {
		return Address{}, err
	}
	a := Address{Resource: mapping.Resource, Name: name}
	if mapping.Scope.Name() == meta.RESTScopeNameNamespace {
		a.Namespace = cmp.Or(namespace, metav1.NamespaceDefault)
	}
	return a, nil
}

func (m *Mapper) discover(ctx context.Context, gv schema.GroupVersion) (meta.RESTMapper, error) {
	var list metav1.APIResourceList
	err := m.api.Core.RESTClient().Get().AbsPath(groupPath(gv)).Do(ctx).Into(&list)
	if client.IgnoreNotFound(err) != nil {
		return nil, err
	}
	return restmapper.NewDiscoveryRESTMapper([]*restmapper.APIGroupResources{{
		Group: metav1.APIGroup{
			Name:     gv.Group,
			Versions: []metav1.GroupVersionForDiscovery{{GroupVersion: gv.String(), Version: gv.Version}},
		},
		VersionedResources: map[string][]metav1.APIResource{gv.Version: list.APIResources},
	}}), nil
}
