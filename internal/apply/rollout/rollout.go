// Package rollout lets the masters of one cluster take a change one at a time.
// They agree through one ConfigMap, which the API server updates atomically.
package rollout

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"nodeagent/internal/kube/kubeapi"
	"nodeagent/internal/sys/await"
	"nodeagent/internal/text/tree"
)

const (
	collection = "/api/v1/namespaces/kube-system/configmaps"
	name       = "nodeagent-rollout"
	// abandoned outlasts a trial and the rollback after it.
	abandoned = 10 * time.Minute
)

// ErrHalted says that a change has failed on another master.
var ErrHalted = errors.New("the change is not applied")

// record is the ConfigMap's data.
type record struct {
	// Holder is the master whose turn it has been Since, to apply Change.
	Holder string    `json:"holder,omitempty"`
	Since  time.Time `json:"since,omitzero"`
	Change string    `json:"change,omitempty"`
	// Failed is the change that FailedOn did not come through.
	Failed   string `json:"failed,omitempty"`
	FailedOn string `json:"failedOn,omitempty"`
}

// take returns the record with the turn given to self. change is empty for a
// restart that no new document has caused.
func (r record) take(self, change string, now time.Time) (record, error) {
	if r.Holder != "" && r.Holder != self {
		if now.Sub(r.Since) < abandoned {
			return r, await.NotYet("it is the turn of %s", r.Holder)
		}
		r = r.end(r.Holder, true) // the change may be what silenced it
	}
	if change != "" && change == r.Failed && r.FailedOn != self {
		return r, await.Stop(fmt.Errorf("%w, since it failed on %s; see nodeagent status there. To try it here all the same, delete the ConfigMap kube-system/%s", ErrHalted, r.FailedOn, name))
	}
	r.Holder, r.Since, r.Change = self, now, change
	return r, nil
}

// end returns the record after self has finished. holding says that it has a
// change that it has rolled back.
func (r record) end(self string, holding bool) record {
	if r.FailedOn == self && !holding {
		r.Failed, r.FailedOn = "", ""
	}
	if r.Holder != self {
		return r
	}
	if holding && r.Change != "" {
		r.Failed, r.FailedOn = r.Change, self
	}
	return record{Failed: r.Failed, FailedOn: r.FailedOn}
}

// Take tries once to get the turn. Its error is one for await.Wait.
func Take(ctx context.Context, api *kubeapi.Client, self, change string) error {
	// The server's clock judges, so that the masters' need not agree.
	return update(ctx, api, func(r record) (record, error) { return r.take(self, change, api.Date()) })
}

// End gives up the turn, if this master has it, and says how its change went.
func End(ctx context.Context, api *kubeapi.Client, self string, rolledBack bool) error {
	return update(ctx, api, func(r record) (record, error) { return r.end(self, rolledBack), nil })
}

func update(ctx context.Context, api *kubeapi.Client, change func(record) (record, error)) error {
	var old struct {
		Metadata struct{ ResourceVersion string }
		Data     record
	}
	err := api.Get(ctx, collection+"/"+name, &old)
	absent := kubeapi.Code(err) == http.StatusNotFound
	if err != nil && !absent {
		return err
	}
	next, err := change(old.Data)
	if err != nil || next == old.Data {
		return err
	}
	object := tree.Tree{"apiVersion": "v1", "kind": "ConfigMap", "data": next, "metadata": tree.Tree{"name": name, "resourceVersion": old.Metadata.ResourceVersion}}
	if absent {
		err = api.Post(ctx, collection, object, nil)
	} else {
		err = api.Put(ctx, collection+"/"+name, object)
	}
	if kubeapi.Code(err) == http.StatusConflict {
		return await.NotYet("another master was quicker")
	}
	return err
}
