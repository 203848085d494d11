package addons

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"nodeagent/internal/kube/kubeapi"
	"nodeagent/internal/plan"
	"nodeagent/internal/text/pattern"
)

const (
	inventoryName = "nodeagent-addons"
	// KeepAnnotation on an object that has left the manifests makes it the user's.
	KeepAnnotation = "nodeagent/keep"
)

// inventory lists what has been applied from each URL, by its sourceOf. It is in
// the cluster, so that masters share it and a restore brings back the one that fits.
type inventory map[string][]ref

// adopted is the key of those objects that somebody else had made, and that are never deleted.
const adopted = "adopted"

// updateInventory stores a change. It fails if another master has made one meanwhile.
func updateInventory(ctx context.Context, api server, change func(inventory) error) error {
	stored, err := api.ReadConfigMap(ctx, kubeapi.SystemMaps, inventoryName)
	if err != nil {
		return err
	}
	inv, data := inventory{}, map[string]string{}
	for source, text := range stored.Data {
		var refs []ref
		_ = json.Unmarshal([]byte(text), &refs) // then those objects are never deleted
		inv[source] = refs
	}
	if err := change(inv); err != nil {
		return err
	}
	for source, refs := range inv {
		if text, _ := json.Marshal(refs); len(refs) > 0 { // strings always encode
			data[source] = string(text)
		}
	}
	if maps.Equal(data, stored.Data) {
		return nil
	}
	_, err = api.WriteConfigMap(ctx, kubeapi.SystemMaps, inventoryName, stored.Metadata.ResourceVersion, nil, data)
	return err
}

func gone(err error) bool { return kubeapi.Code(err) == http.StatusNotFound }

// record comes before objects are applied, so that a power cut leaves none that is not listed. It leaves out
// those that cannot be looked at, since another object may be what mends their API.
func record(ctx context.Context, api server, manifests []manifest) (map[ref]error, error) {
	fetched := slices.DeleteFunc(slices.Clone(manifests), func(m manifest) bool { return m.source == "" })
	unrecorded := map[ref]error{}
	if len(fetched) == 0 {
		return unrecorded, nil
	}
	return unrecorded, updateInventory(ctx, api, func(inv inventory) error {
		for _, m := range fetched {
			if slices.Contains(inv[m.source], m.ref()) {
				continue
			}
			anothers, err := api.isAnothers(ctx, m.ref())
			if err != nil {
				unrecorded[m.ref()] = err
				continue
			}
			if anothers && !slices.Contains(inv[adopted], m.ref()) {
				inv[adopted] = append(inv[adopted], m.ref())
			}
			inv[m.source] = append(inv[m.source], m.ref())
		}
		return nil
	})
}

var versionInPath = pattern.Lazy(`^(/api|/apis/[^/]+)/[^/]+`)

// identity is the same for all versions of an object.
func identity(path string) string { return versionInPath().ReplaceAllString(path, "$1") }

// sweep finds the objects that have left the manifests, of which all is the whole, and deletes those that it may.
func (r *Remote) sweep(ctx context.Context, api server, all []manifest) error {
	err := updateInventory(ctx, api, func(inv inventory) (err error) {
		r.Left = nil
		current, leavers := r.divide(inv, all)
		wanted := map[string]bool{}
		for _, object := range current {
			path, err := api.pathOf(ctx, object)
			if err != nil && !errors.Is(err, errNoKind) {
				return err
			}
			wanted[identity(path)] = true
		}
		for _, source := range slices.Sorted(maps.Keys(leavers)) {
			// A master with a newer document may have added a URL that this one has never had.
			_, known := r.Known[source]
			for _, object := range slices.Backward(leavers[source]) {
				prune := r.Prune && (known || !r.Shared) && !slices.ContainsFunc(inv[adopted], object.is)
				stays, fault := r.dismiss(ctx, api, object, wanted, prune)
				if err = errors.Join(err, fault); stays {
					inv[source] = append(inv[source], object)
				}
			}
			if _, named := r.Digests[source]; known && !named && len(inv[source]) > 0 {
				r.Digests[source] = "" // it stays known
			}
		}
		return err
	})
	if err != nil || r.Partial {
		return err
	}
	return r.forget()
}

// divide takes out of an inventory what its source no longer has.
func (r *Remote) divide(inv inventory, all []manifest) (current []ref, leavers inventory) {
	holds := map[string]map[ref]bool{}
	for _, m := range all {
		if holds[m.source] == nil {
			holds[m.source] = map[ref]bool{}
		}
		holds[m.source][m.ref()], current = true, append(current, m.ref())
	}
	leavers = inventory{}
	for source, refs := range inv {
		if source == adopted {
			continue
		}
		inv[source] = nil
		for _, object := range refs {
			if holds[source][object] || (r.Partial && holds[source] == nil) {
				inv[source], current = append(inv[source], object), append(current, object)
			} else {
				leavers[source] = append(leavers[source], object)
			}
		}
	}
	return current, leavers
}

// dismiss deals with an object that has left its manifest, and reports whether it is still to be watched.
func (r *Remote) dismiss(
	ctx context.Context, api server, object ref, wanted map[string]bool, prune bool,
) (bool, error) {
	path, err := api.pathOf(ctx, object)
	if errors.Is(err, errNoKind) || (err == nil && wanted[identity(path)]) {
		return false, nil
	}
	lingers := false
	if err == nil {
		lingers, err = Lingers(ctx, api.Client, path)
	}
	spared := !prune
	if lingers && prune {
		spared, err = api.holdsData(ctx, object, path)
	}
	switch {
	case err != nil || !lingers:
		return false, err
	case spared:
		r.Left = slices.Compact(slices.Sorted(slices.Values(append(r.Left, path))))
		return true, nil
	}
	if err := api.Delete(ctx, path+"?propagationPolicy=Background"); err != nil {
		return false, fmt.Errorf("deleting %s: %w", Describe(path), kubeapi.WithoutValues(err))
	}
	r.Deleted = append(r.Deleted, path)
	return false, nil
}

type writer struct{ Manager string }

// standing is what an object says of whose it is.
type standing struct {
	Metadata struct {
		Labels, Annotations map[string]string
		ManagedFields       []writer
		DeletionTimestamp   string
	}
}

func (s standing) applied() bool {
	return slices.Contains(s.Metadata.ManagedFields, writer{plan.Owner})
}

// Lingers reports whether an object that has left the manifests is there, and has not become somebody else's.
func Lingers(ctx context.Context, api *kubeapi.Client, path string) (bool, error) {
	var object standing
	if err := api.Get(ctx, path, &object); gone(err) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	meta := object.Metadata
	_, kept := meta.Annotations[KeepAnnotation]
	applied := object.applied() || len(meta.ManagedFields) == 0 // one with nothing but a name has no writer
	return applied && !kept && meta.DeletionTimestamp == "" && meta.Labels[plan.OwnerLabel] != plan.Owner, nil
}

// Describe names the object at a path as kubectl takes it.
func Describe(path string) string {
	parts := strings.Split(path, "/")
	last := len(parts) - 1
	name := parts[last-1] + "/" + parts[last]
	if last > 4 && parts[last-3] == "namespaces" {
		name += " in " + parts[last-2]
	}
	return name
}
