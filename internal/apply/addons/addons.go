// Package addons applies the manifests that a master's image holds.
package addons

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"nodeagent/internal/kube/kubeapi"
	"nodeagent/internal/plan"
	"nodeagent/internal/sys/await"
	"nodeagent/internal/sys/rootfs"
)

// List returns the manifests in name order, and a stamp that changes when one does.
func List(root rootfs.FS) (files []string, stamp string) {
	top, _ := root.Path(plan.AddonDir) // what cannot be listed is not there
	sum := sha256.New()
	_ = fs.WalkDir(os.DirFS(top), ".", func(name string, _ fs.DirEntry, _ error) error {
		name = path.Join(plan.AddonDir, name)
		if strings.Contains(name, "/.") || !slices.Contains([]string{".yaml", ".yml", ".json"}, path.Ext(name)) {
			return nil
		}
		if info, err := root.Stat(name); err == nil && info.Mode().IsRegular() {
			files = append(files, name)
			fmt.Fprintln(sum, name, info.Size(), info.ModTime().UnixNano())
		}
		return nil
	})
	if files == nil {
		return nil, ""
	}
	return files, fmt.Sprintf("%.8x", sum.Sum(nil))
}

// Queue is what has yet to be applied.
type Queue struct {
	left   []manifest
	faults []error
}

// Load reads the manifests. One that cannot be read does not hold up the others.
func Load(root rootfs.FS, files []string) *Queue {
	q := &Queue{}
	for _, name := range files {
		data, err := root.ReadFile(name)
		var found []manifest
		if err == nil {
			found, err = parse(name, data)
		}
		q.left, q.faults = append(q.left, found...), append(q.faults, err)
	}
	return q
}

// Apply tries each once. One may need another, such as its Namespace or its
// definition, so the error is one for await.Wait.
func (q *Queue) Apply(ctx context.Context, api *kubeapi.Client) error {
	var pending error
	kinds := map[string][]resource{}
	q.left = slices.DeleteFunc(q.left, func(m manifest) bool {
		err := apply(ctx, api, kinds, m)
		if err == nil {
			return true
		}
		err = fmt.Errorf("%s: %s %s: %w", m.place, m.Kind, m.Metadata.Name, err)
		// A field that the schema lacks comes back as an internal error.
		code := kubeapi.Code(err)
		malformed := code == http.StatusBadRequest || code == http.StatusUnprocessableEntity
		if malformed || strings.Contains(err.Error(), "failed to create typed patch") {
			q.faults = append(q.faults, err)
			return true
		}
		pending = cmp.Or(pending, err)
		return false
	})
	if err := errors.Join(q.faults...); pending == nil && err != nil {
		return await.Stop(err)
	}
	return errors.Join(append(q.faults, pending)...)
}

type resource struct {
	Name, Kind string
	Namespaced bool
}

func apply(ctx context.Context, api *kubeapi.Client, kinds map[string][]resource, m manifest) error {
	base := "/apis/" + m.APIVersion
	if m.APIVersion == "v1" {
		base = "/api/v1"
	}
	if kinds[base] == nil {
		var list struct{ Resources []resource }
		if err := api.Get(ctx, base, &list); err != nil {
			return fmt.Errorf("looking up %s: %w", m.APIVersion, err)
		}
		kinds[base] = list.Resources
	}
	i := slices.IndexFunc(kinds[base],
		func(r resource) bool { return r.Kind == m.Kind && !strings.Contains(r.Name, "/") })
	if i < 0 {
		return errors.New(m.APIVersion + " has no such kind")
	}
	kind := kinds[base][i]
	if kind.Namespaced {
		base += "/namespaces/" + url.PathEscape(cmp.Or(m.Metadata.Namespace, "default"))
	}
	// The server reads the YAML itself, so that each scalar means what it does to kubectl.
	text, err := yaml.Marshal(m.node)
	if err != nil {
		return err
	}
	return api.Apply(ctx, base+"/"+kind.Name+"/"+url.PathEscape(m.Metadata.Name), text)
}
