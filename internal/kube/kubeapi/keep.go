package kubeapi

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"nodeagent/internal/plan"
)

// Keep applies the objects, and deletes those of the agent's that are not among
// them, which is what revokes a token.
func (c *Client) Keep(ctx context.Context, objects []plan.Object) error {
	for _, o := range objects {
		err := c.Apply(ctx, o.Path, o.Body)
		if o.Body["kind"] == "Service" && strings.Contains(fmt.Sprint(err), "may not change once set") { // its address
			err = cmp.Or(c.Delete(ctx, o.Path), c.Apply(ctx, o.Path, o.Body))
		}
		if err != nil {
			return fmt.Errorf("applying %s: %w", o.Path, WithoutValues(err))
		}
	}
	for _, collection := range plan.Collections() {
		if err := c.prune(ctx, collection, objects); err != nil {
			return err
		}
	}
	return nil
}

func (c *Client) prune(ctx context.Context, collection string, objects []plan.Object) error {
	owned, err := List[struct{ Metadata Meta }](ctx, c,
		collection+"?labelSelector="+url.QueryEscape(plan.OwnerLabel+"="+plan.Owner))
	for _, o := range owned {
		path := collection + "/" + o.Metadata.Name
		if slices.ContainsFunc(objects, func(o plan.Object) bool { return o.Path == path }) {
			continue
		}
		needed, err := c.AnyNode(ctx, strings.Fields(o.Metadata.Annotations[plan.KeptForAnnotation])...)
		if err == nil && !needed {
			err = c.Delete(ctx, path)
		}
		if err != nil {
			return fmt.Errorf("deleting %s: %w", path, WithoutValues(err))
		}
	}
	return err
}
