package cluster

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"nodeagent/internal/await"
	"nodeagent/internal/kube/kubeapi"
	"nodeagent/internal/policy"
)

const turnsPath = kubeapi.SystemMaps + "/" + policy.LockName

// ErrNoLogin says that this master's own credentials cannot be read.
var ErrNoLogin = errors.New("the agent cannot log in")

// UpdateLock alters the masters' record atomically. Its error is change's, or one for await.Wait.
func (c *Client) UpdateLock(ctx context.Context, change func(policy.LockAt) (policy.Lock, error)) error {
	api, err := c.api()
	if err != nil {
		return fmt.Errorf("%w: %w", ErrNoLogin, err)
	}
	var old struct {
		Metadata struct{ ResourceVersion string }
		Data     policy.Lock
	}
	err = api.Get(ctx, turnsPath, &old)
	if err != nil && kubeapi.Code(err) != http.StatusNotFound {
		return err
	}
	next, err := change(policy.LockAt{Lock: old.Data, Now: api.Date()})
	if err != nil || next == old.Data {
		return err
	}
	_, err = api.WriteConfigMap(ctx, kubeapi.SystemMaps, policy.LockName, old.Metadata.ResourceVersion, nil, next)
	if kubeapi.Code(err) == http.StatusConflict {
		return await.NotYet("another master was quicker")
	}
	return err
}
