package slot_test

import (
	"context"
	"errors"
	"testing"

	"go.uber.org/zap"

	"nodeagent/internal/node/slot"
	"nodeagent/internal/policy"
	"nodeagent/internal/state"
)

// pool is the cluster, the reporter and the state. The Node's token becomes afterReport once the host has reported.
type pool struct {
	slot.Cluster
	slot.States
	token, afterReport string
	sendErr            error
	queued, begun      state.Slot
	state              state.State
}

func (p *pool) OwnNode(context.Context) (policy.Node, error) { return policy.Node{Slot: p.token}, nil }
func (*pool) Close()                                         {}
func (p *pool) Peek() (*state.State, error)                  { return &p.state, nil }
func (p *pool) SetQueued(s state.Slot)                       { p.queued, p.begun = s, state.Slot{} }
func (p *pool) SetBegun(s state.Slot)                        { p.begun = s }
func (p *pool) Send(context.Context) error                   { p.token = p.afterReport; return p.sendErr }

func (p *pool) client() *slot.Client {
	return slot.New(slot.Config{Log: zap.NewNop(), States: p, Reporter: p,
		Connect: func(state.Node) slot.Cluster { return p }})
}

func TestAChangeBeginsOnlyIfTheControllerKnowsAndHasNotWithdrawnTheSlot(t *testing.T) {
	used := state.Slot{Change: "doc", Token: "doc-1"}
	for name, c := range map[string]struct {
		pool   pool
		begins bool
	}{
		"granted":            {pool{token: "doc-1", afterReport: "doc-1"}, true},
		"withdrawn just now": {pool{token: "doc-1"}, false},
		"not reported":       {pool{token: "doc-1", afterReport: "doc-1", sendErr: errors.New("down")}, false},
	} {
		err := c.pool.client().Begin(t.Context(), &state.State{}, policy.Decision{Used: used})
		if errors.Is(err, policy.ErrQueued) == c.begins || (c.pool.begun == used) != c.begins ||
			(c.pool.queued == used) == c.begins {
			t.Errorf("%s: %v, with %+v begun and %+v queued", name, err, c.pool.begun, c.pool.queued)
		}
	}
}

func TestEachTokenReleasesOnce(t *testing.T) {
	p := &pool{state: state.State{Slot: state.Slot{Change: "doc", Token: "doc-1"},
		Rejected: &state.Rejection{Reason: "crash"}}}
	c := p.client()
	for _, step := range []struct {
		token           string
		released, again bool
	}{{"", false, false}, {"doc-1", true, false}, {"doc-1", false, false}, {"doc-2", true, true}} {
		c.SeeNode(&policy.Node{Slot: step.token})
		if released, again := c.Released(); released != step.released || again != step.again {
			t.Errorf("%+v: got %t, %t", step, released, again)
		}
	}
}
