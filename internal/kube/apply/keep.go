package apply

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"nodeagent/internal/kube/client"
	"nodeagent/internal/plan"
)

// Keep applies the agent's objects, and deletes those with its label that are not among them.
// That deletion is what revokes a token.
func Keep(ctx context.Context, api *client.Client, objects []plan.Object) error {
	wanted := map[Address]bool{}
	for _, o := range objects {
		a, err := ParsePath(o.Path)
		if err == nil {
			err = applyOrReplace(ctx, api, a, o.Body)
		}
		if err != nil {
			return fmt.Errorf("applying %s: %w", o.Path, err)
		}
		wanted[a] = true
	}
	for _, collection := range plan.Collections() {
		if err := prune(ctx, api, collection, wanted); err != nil {
			return err
		}
	}
	return nil
}

// applyOrReplace recreates a Service whose address has changed, because that field is immutable.
func applyOrReplace(ctx context.Context, api *client.Client, a Address, body map[string]any) error {
	err := Object(ctx, api, a, body)
	if body["kind"] != "Service" || !refusesAddress(err) {
		return err
	}
	if err := Delete(ctx, api, a); err != nil {
		return err
	}
	return Object(ctx, api, a, body)
}

func refusesAddress(err error) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok || !apierrors.IsInvalid(err) || status.ErrStatus.Details == nil {
		return false
	}
	return slices.ContainsFunc(status.ErrStatus.Details.Causes, func(cause metav1.StatusCause) bool {
		return strings.HasPrefix(cause.Field, "spec.clusterIP") || strings.HasPrefix(cause.Field, "spec.ipFamilies")
	})
}

func prune(ctx context.Context, api *client.Client, collection string, wanted map[Address]bool) error {
	a, err := ParsePath(collection + "/")
	if err != nil {
		return err
	}
	owned, err := a.in(api).List(ctx, metav1.ListOptions{LabelSelector: plan.OwnerLabel + "=" + plan.Owner})
	if err != nil {
		return fmt.Errorf("listing %s: %w", collection, client.Explain(err))
	}
	for _, object := range owned.Items {
		if a.Name = object.GetName(); wanted[a] {
			continue
		}
		needed, err := api.AnyNode(ctx, strings.Fields(object.GetAnnotations()[plan.KeptForAnnotation])...)
		if err == nil && !needed {
			err = Delete(ctx, api, a)
		}
		if err != nil {
			return fmt.Errorf("deleting %s: %w", a.Path(), err)
		}
	}
	return nil
}
