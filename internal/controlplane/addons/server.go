package addons

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"nodeagent/internal/kube/kubeapi"
)

// server is the API server, with the kinds that it has been found to have.
type server struct {
	*kubeapi.Client
	kinds map[string][]resource
}

type resource struct {
	Name, Kind string
	Namespaced bool
}

var errNoKind = errors.New("no such kind")

// pathOf returns an object's URL path.
func (s server) pathOf(ctx context.Context, r ref) (string, error) {
	base := "/apis/" + r.APIVersion
	if r.APIVersion == "v1" {
		base = "/api/v1"
	}
	if s.kinds[base] == nil {
		var list struct{ Resources []resource }
		if err := s.Get(ctx, base, &list); err != nil && kubeapi.Code(err) != http.StatusNotFound {
			return "", fmt.Errorf("looking up %s: %w", r.APIVersion, err)
		}
		s.kinds[base] = list.Resources
	}
	i := slices.IndexFunc(s.kinds[base],
		func(known resource) bool { return known.Kind == r.Kind && !strings.Contains(known.Name, "/") })
	if i < 0 {
		return "", fmt.Errorf("%s has %w", r.APIVersion, errNoKind)
	}
	kind := s.kinds[base][i]
	if kind.Namespaced {
		base += "/namespaces/" + url.PathEscape(cmp.Or(r.Namespace, "default"))
	}
	return base + "/" + kind.Name + "/" + url.PathEscape(r.Name), nil
}

func (s server) apply(ctx context.Context, m manifest) error {
	path, err := s.pathOf(ctx, m.ref())
	if err != nil {
		return err
	}
	// The server reads the YAML itself, so that each scalar means what it does to kubectl.
	text, err := yaml.Marshal(m.node)
	if err != nil {
		return err
	}
	err = kubeapi.WithoutValues(s.Apply(ctx, path, text))
	if kubeapi.Code(err) != 0 {
		return fmt.Errorf("%w; for the server's full message, run kubectl apply --server-side --dry-run=server", err)
	}
	return err
}
