package cluster

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"nodeagent/internal/kube/kubeapi"
	"nodeagent/internal/reconcile"
	"nodeagent/internal/sys/await"
	"nodeagent/internal/text/tree"
)

const (
	configMaps = "/api/v1/namespaces/kube-system/configmaps"
	turnsPath  = configMaps + "/" + reconcile.TurnsName
)

// ErrNoLogin says that this master's own credentials cannot be read.
var ErrNoLogin = errors.New("the agent cannot log in")

// UpdateTurns alters the masters' record atomically. Its error is change's, or one for await.Wait.
func (c *Client) UpdateTurns(ctx context.Context, change func(reconcile.TurnsAt) (reconcile.Turns, error)) error {
	api, err := c.api()
	if err != nil {
		return fmt.Errorf("%w: %w", ErrNoLogin, err)
	}
	var old struct {
		Metadata struct{ ResourceVersion string }
		Data     reconcile.Turns
	}
	err = api.Get(ctx, turnsPath, &old)
	absent := kubeapi.Code(err) == http.StatusNotFound
	if err != nil && !absent {
		return err
	}
	next, err := change(reconcile.TurnsAt{Turns: old.Data, Now: api.Date()})
	if err != nil || next == old.Data {
		return err
	}
	object := tree.Tree{
		"apiVersion": "v1", "kind": "ConfigMap", "data": next,
		"metadata": tree.Tree{"name": reconcile.TurnsName, "resourceVersion": old.Metadata.ResourceVersion},
	}
	if absent {
		err = api.Post(ctx, configMaps, object, nil)
	} else {
		err = api.Put(ctx, turnsPath, object)
	}
	if kubeapi.Code(err) == http.StatusConflict {
		return await.NotYet("another master was quicker")
	}
	return err
}
