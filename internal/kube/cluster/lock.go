package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"nodeagent/internal/await"
	"nodeagent/internal/kube/client"
	"nodeagent/internal/policy"
)

// ErrNoLogin says that this master's own credentials cannot be read.
var ErrNoLogin = errors.New("the agent cannot log in")

// UpdateLock atomically changes the masters' lock. Its error is change's, or one for await.Wait.
func (c *Client) UpdateLock(ctx context.Context, change func(policy.LockAt) (policy.Lock, error)) error {
	api, err := c.api()
	if err != nil {
		return fmt.Errorf("%w: %w", ErrNoLogin, err)
	}
	stored, err := api.ReadConfigMap(ctx, metav1.NamespaceSystem, policy.LockName)
	if err != nil {
		return err
	}
	old, err := recode[policy.Lock](stored.Data)
	if err != nil {
		return fmt.Errorf("reading the ConfigMap kube-system/%s: %w", policy.LockName, err)
	}
	next, err := change(policy.LockAt{Lock: old, Now: api.Date()})
	if err != nil || next == old {
		return err
	}
	if stored.Data, err = recode[map[string]string](next); err != nil {
		return err
	}
	if err = api.WriteConfigMap(ctx, stored); client.LostRace(err) {
		return await.NotYet("another master was quicker")
	}
	return err
}

// recode converts through JSON: the keys of the lock's ConfigMap are the JSON fields of policy.Lock.
func recode[T any](from any) (to T, _ error) {
	text, err := json.Marshal(from)
	if err == nil {
		err = json.Unmarshal(text, &to)
	}
	return to, err
}
