package apply

import (
	"context"
	"encoding/json"
	"fmt"
	"reflect"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"nodeagent/internal/kube/client"
	"nodeagent/internal/plan"
	"nodeagent/internal/text/plain"
)

// maxShown is how many objects a description names.
const maxShown = 20

// Changes are the writes that a run would make, such as "create services/kube-dns in kube-system".
type Changes []string

// String is "" if there are none.
func (c Changes) String() string { return plain.Some(c, maxShown) }

// String names the object as kubectl takes it.
func (a Address) String() string {
	name := a.Resource.Resource + "/" + a.Name
	if a.Namespace != "" {
		name += " in " + a.Namespace
	}
	return name
}

// Preview returns what Object would change, and changes nothing. Like kubectl diff, it compares the object with the
// result of a dry run, so that defaults and other managers' fields are no difference.
func Preview(ctx context.Context, api *client.Client, a Address, body map[string]any) (Changes, error) {
	data, err := json.Marshal(body)
	if err != nil {
		return nil, err
	}
	if err := checkSecret(a, data); err != nil {
		return nil, withoutValues(err)
	}
	live, err := Get(ctx, api, a)
	if apierrors.IsNotFound(err) {
		return Changes{"create " + a.String()}, nil
	} else if err != nil {
		return nil, err
	}
	next, err := dryRun(ctx, api, a, body)
	// The dry run is invalid if an immutable field differs.
	if apierrors.IsInvalid(err) || (err == nil && !sameContent(live, next)) {
		return Changes{"update " + a.String()}, nil
	}
	return nil, withoutValues(err)
}

// dryRun returns an object as it would be after Object.
func dryRun(
	ctx context.Context, api *client.Client, a Address, body map[string]any,
) (*unstructured.Unstructured, error) {
	data, err := json.Marshal(body)
	if err != nil {
		return nil, err
	}
	return a.in(api).Patch(ctx, a.Name, types.ApplyPatchType, data, metav1.PatchOptions{
		FieldManager: client.FieldManager, Force: new(true), DryRun: []string{metav1.DryRunAll},
	})
}

// sameContent ignores the status and the bookkeeping, which a controller may write between the two requests.
func sameContent(a, b *unstructured.Unstructured) bool {
	content := func(object *unstructured.Unstructured) map[string]any {
		object = object.DeepCopy()
		object.SetManagedFields(nil)
		object.SetResourceVersion("")
		delete(object.Object, "status")
		return object.Object
	}
	return reflect.DeepEqual(content(a), content(b))
}

// PreviewKeep returns what Keep would change, and changes nothing.
func PreviewKeep(ctx context.Context, api *client.Client, objects []plan.Object) (all Changes, _ error) {
	wanted := map[Address]bool{}
	for _, o := range objects {
		a, err := ParsePath(o.Path)
		if err != nil {
			return nil, err
		}
		changes, err := Preview(ctx, api, a, o.Body)
		if err != nil {
			return nil, fmt.Errorf("comparing %s: %w", a, err)
		}
		all, wanted[a] = append(all, changes...), true
	}
	err := eachUnwanted(ctx, api, wanted, func(a Address) error {
		all = append(all, "delete "+a.String())
		return nil
	})
	return all, err
}
