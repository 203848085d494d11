package controller

import (
	"context"
	"maps"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"nodeagent/internal/await"
	"nodeagent/internal/kube/kubeapi"
	"nodeagent/internal/plan"
	"nodeagent/internal/text/tree"
)

const (
	// roundPause lets changes gather, and retryPause is the longest wait for one.
	roundPause = 50 * time.Millisecond
	// nodePause is that for each Node. More of them make rounds both longer and more frequent.
	nodePause  = 200 * time.Microsecond
	retryPause = 2 * time.Second
)

// each works on some objects side by side, so that their questions to the cloud go together.
func each[T any](ctx context.Context, objects map[string]T, do func(ctx context.Context, name string, object T)) {
	var all errgroup.Group
	all.SetLimit(100)
	for name, object := range objects {
		all.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, workTime)
			defer cancel()
			do(ctx, name, object)
			return nil
		})
	}
	_ = all.Wait() // each has dealt with its own failure
}

// nextRound waits for either of two changes, which may be nil. It reports false once ctx has ended.
func nextRound(ctx context.Context, nodes *kubeapi.Mirror[kubeapi.Node], one, other <-chan struct{}) bool {
	select {
	case <-one:
	case <-other:
	case <-time.After(retryPause):
	case <-ctx.Done():
	}
	return await.Sleep(ctx, max(roundPause, time.Duration(nodes.Len())*nodePause)) && ctx.Err() == nil
}

// keepLabels gives each Node the labels of its VM's identity, as that is listed now.
func (c *controller) keepLabels(
	ctx context.Context, nodes *kubeapi.Mirror[kubeapi.Node], records *kubeapi.Mirror[record],
) {
	for {
		registered, nodeNews := nodes.View()
		recorded, recordNews := records.View()
		maps.DeleteFunc(registered, func(name string, node kubeapi.Node) bool {
			patch, keys := c.relabelling(node, recorded[name])
			return recorded == nil || (len(patch) == 0 && keys == recorded[name].Data.Labels)
		})
		each(ctx, registered, func(ctx context.Context, name string, node kubeapi.Node) {
			c.warn(ctx, "labelling a Node", c.relabel(ctx, name, node))
		})
		if !nextRound(ctx, nodes, nodeNews, recordNews) {
			return
		}
	}
}

// relabel reads the record anew, as the copy may still be that of an earlier VM, whose labels this one must not get.
func (c *controller) relabel(ctx context.Context, name string, node kubeapi.Node) error {
	r, err := c.recordOf(ctx, name)
	if err != nil {
		return err
	}
	patch, keys := c.relabelling(node, r)
	if len(patch) > 0 {
		err = c.api.Patch(ctx, kubeapi.NodePath(name),
			tree.Tree{"metadata": tree.Tree{"uid": node.Metadata.UID, "labels": patch}})
	}
	if data := r.Data; err == nil && keys != data.Labels {
		data.Labels = keys
		err = c.save(ctx, name, r, data)
	}
	return err
}

// relabelling returns what must change among a Node's labels, and the keys of the identity's that it then has.
func (c *controller) relabelling(node kubeapi.Node, r record) (patch tree.Tree, keys string) {
	wanted := map[string]string{}
	keys = r.Data.Labels
	if r.fits(node) {
		identity, _ := c.identity(r.Data.Identity) // one that is no longer listed has no labels
		maps.Copy(wanted, identity.Labels)
		keys, wanted[plan.InstanceLabel] = keysOf(identity.Labels, ""), r.Data.Instance
	}
	patch = tree.Tree{}
	for key := range strings.FieldsSeq(keysOf(wanted, r.Data.Labels+" "+plan.InstanceLabel)) {
		value, want := wanted[key]
		switch old, has := node.Metadata.Labels[key]; {
		case want && (!has || old != value):
			patch[key] = value
		case has && !want:
			patch[key] = nil
		}
	}
	return patch, keys
}
