package drain_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"

	"nodeagent/internal/node/drain"
	"nodeagent/internal/plan"
	"nodeagent/internal/policy"
	"nodeagent/internal/state"
)

// node is the cluster and the reporter. Its pods leave at freeAt.
type node struct {
	marks  policy.Marks
	freeAt time.Time
	events []string
}

func (n *node) Mark(_ context.Context, change func(policy.Marks) policy.Marks) error {
	n.marks = change(n.marks)
	return nil
}

func (n *node) Evict(context.Context, time.Time) error {
	if time.Now().Before(n.freeAt) {
		return errors.New("a budget keeps the pod shop/web")
	}
	return nil
}

func (*node) Close()                                 {}
func (*node) SetDraining(bool)                       {}
func (n *node) RecordEvent(_ bool, reason, _ string) { n.events = append(n.events, reason) }
func (n *node) connect(state.Node) drain.Cluster     { return n }

func upgrade(t *testing.T, n *node) (d *drain.Drainer, renewals int, err error) {
	d = drain.New(zap.NewNop(), n, n.connect)
	p := &plan.Plan{Node: plan.Node{Fleet: plan.Fleet{DrainTimeout: 7 * time.Minute}}}
	err = d.ForUpgrade(t.Context(), state.Node{}, p, func(context.Context) { renewals++ })
	return d, renewals, err
}

func TestALongDrainKeepsTheMastersLock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := &node{freeAt: time.Now().Add(200 * time.Second)}
		d, renewals, err := upgrade(t, n)
		if err != nil || renewals != 3 || !n.marks.Cordoned || !d.Upgrading() {
			t.Errorf("%v, after %d renewals, with %+v", err, renewals, n.marks)
		}
	})
}

func TestABlockedDrainNamesThePodAndLiftsOnlyItsOwnCordon(t *testing.T) {
	for _, cordonedBefore := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			n := &node{freeAt: time.Now().Add(time.Hour), marks: policy.Marks{Cordoned: cordonedBefore}}
			d, _, err := upgrade(t, n)
			if !errors.As(err, new(drain.BlockedError)) ||
				!strings.Contains(err.Error(), "7m0s, as a budget keeps the pod") {
				t.Fatalf("got %v", err)
			}
			d.AbortUpgrade(t.Context(), state.Node{})
			if n.marks.Cordoned != cordonedBefore || !slices.Equal(n.events, []string{"Draining", "DrainBlocked"}) {
				t.Errorf("the Node has %+v, and the Events %v", n.marks, n.events)
			}
		})
	}
}
