package agent

import (
	"cmp"
	"context"
	"fmt"

	"nodeagent/internal/config/settings"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/plan/step"
	"nodeagent/internal/policy"
	"nodeagent/internal/rollout"
	"nodeagent/internal/state"
)

// standIn has a new VM run its pool's last good document, in place of one that the pool has yet to prove or
// has halted. It takes the newer one in its turn, like any other node.
func (j *job) standIn(ctx context.Context) {
	r := j.request
	if !j.Live || r.Intent != policy.Apply || r.Force || len(j.state.Good) > 0 || len(r.Input.Versions) == 0 ||
		!r.Steps.Has(step.Services) {
		return
	}
	newest, _ := j.renderer().render(ctx, j.state, state.Generation{Input: r.Input, Steps: r.Steps})
	if newest.plan == nil || newest.Master { // the job says what is wrong with an input
		return
	}
	// A document without a limit asks too, as it may be the one that has dropped its pool's.
	pool, err := j.askPool(ctx, newest)
	staged := policy.NeedsSlot(state.Fleet(newest.Fleet)) || policy.NeedsSlot(j.state.Node.Fleet)
	var good *cloud.Input
	if err == nil && pool.Good.ID != "" {
		good, err = j.lastGood(ctx, pool, newest)
	} else if !staged {
		return
	}
	j.reconsider, j.choice = true, choice{}
	switch {
	case err != nil && staged && j.hasBegunWithAnother(newest):
		j.request.Input = j.Current().Input // what it has begun with stands
	case err != nil:
		j.Log.Warn("the pool's last good document cannot be had, so this VM runs the newest: " + err.Error())
	case good != nil:
		j.Log.Warn("the pool has yet to come through its newest document, so this VM starts with the last good one")
		j.request.Input = *good
	}
}

// hasBegunWithAnother reports whether the VM is on a document that the newest does not force it off.
func (j *job) hasBegunWithAnother(newest rendering) bool {
	current := j.Current()
	return current != nil && j.IsNew(j.request.Input) && !forces(newest, j.resolved(current.Input))
}

func forces(newest rendering, older settings.Result) bool {
	return newest.Force != "" && newest.Force != older.Force
}

// askPool returns a blank record for a pool that has none. A token is refused where no pool takes turns.
func (j *job) askPool(ctx context.Context, newest rendering) (*rollout.Pool, error) {
	ctx, cancel := context.WithTimeout(ctx, permitTime)
	defer cancel()
	cluster := j.Cluster(state.NodeOf(newest.plan))
	defer cluster.Close()
	pool, err := cluster.PoolOf(ctx, newest.plan, j.request.Input)
	return cmp.Or(pool, &rollout.Pool{}), err
}

// lastGood returns nil if the newest document will do.
func (j *job) lastGood(ctx context.Context, pool *rollout.Pool, newest rendering) (*cloud.Input, error) {
	wanted := j.documentOf(j.request.Input)
	good, needed := pool.Fallback(wanted.ID)
	switch {
	case !needed:
		return nil, nil
	case good.Source != wanted.Source || len(good.Versions) != len(newest.DocumentURLs):
		return nil, fmt.Errorf("the document %s was not from the same objects in a versioned bucket", good.ID)
	}
	versions := map[string]string{}
	for i, u := range settings.Strings(newest.DocumentURLs) {
		versions[u] = good.Versions[i]
	}
	snap, err := j.blankGatherer().AsOf(ctx, versions)
	if err != nil {
		return nil, err
	}
	older := j.resolved(snap)
	if forces(newest, older) {
		return nil, nil
	}
	snap.Pinned = newest.Pin(older, nil).Document() // a token that has been revoked would not do
	return &snap, nil
}
