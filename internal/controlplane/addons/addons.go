// Package addons reads, applies and prunes the manifests in a master's image and at ADDON_URLS.
// It touches the add-on directory, the cache of fetched manifests, those URLs and the API server.
package addons

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"nodeagent/internal/await"
	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/kube/apply"
	"nodeagent/internal/kube/client"
	"nodeagent/internal/plan"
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
	// Remote is nil on a master whose document has never named a manifest.
	Remote *Remote

	left, all []manifest
	faults    []error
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
		q.add(found, err)
	}
	return q
}

func (q *Queue) add(found []manifest, fault error) {
	q.left, q.all, q.faults = append(q.left, found...), append(q.all, found...), append(q.faults, fault)
}

// Apply tries once to apply each object that is left. An object may need a later one, such as its Namespace or its
// CustomResourceDefinition, so the error is one for await.Wait.
func (q *Queue) Apply(ctx context.Context, cluster *client.Client) error {
	api := server{cluster, apply.NewMapper(cluster)}
	pending := q.applyLeft(ctx, api) // the image's manifests do not wait for a URL
	if q.Remote != nil {
		fetched, outage := q.Remote.fetchAll(ctx, q)
		if fetched {
			pending = q.applyLeft(ctx, api)
		}
		pending = errors.Join(outage, pending)
	}
	switch fault := errors.Join(q.faults...); {
	case pending != nil:
		return errors.Join(fault, pending)
	case fault != nil:
		return await.Stop(fault)
	case q.Remote != nil: // only now is it known what the manifests hold
		return q.Remote.sweep(ctx, api, q.all)
	}
	return nil
}

func (q *Queue) applyLeft(ctx context.Context, api server) (pending error) {
	unrecorded, err := record(ctx, api, q.left)
	if err != nil {
		return err
	}
	q.left = slices.DeleteFunc(q.left, func(m manifest) bool {
		malformed, err := false, unrecorded[m.ref()]
		if err == nil {
			malformed, err = api.apply(ctx, m)
		}
		if err == nil {
			return true
		}
		err = fmt.Errorf("%s: %s %s: %w", m.place, m.GetKind(), m.GetName(), err)
		if malformed {
			q.faults = append(q.faults, err)
			return true
		}
		pending = cmp.Or(pending, err)
		return false
	})
	return pending
}
