package registration_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"

	"nodeagent/internal/config/kube"
	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/node/registration"
	"nodeagent/internal/plan"
	"nodeagent/internal/policy"
	"nodeagent/internal/state"
)

type cluster struct {
	registration.Cluster
	node   policy.Node
	labels map[string]string
}

func (c *cluster) OwnNode(context.Context) (policy.Node, error) { return c.node, nil }
func (*cluster) Version(context.Context) kube.Version           { return kube.Version{} }
func (c *cluster) Cordon(context.Context) error                 { c.node.Cordoned = true; return nil }
func (c *cluster) DeleteNode(context.Context) error             { c.node = policy.Node{}; return nil }

func (c *cluster) Declare(_ context.Context, d plan.Dependencies) error {
	c.node.Dependencies = d
	return nil
}

func (c *cluster) Relabel(_ context.Context, _, labels map[string]string) error {
	c.labels = labels
	return nil
}

type ledger struct {
	registration.Ledger
	state state.State
}

func (l *ledger) State() *state.State                { return &l.state }
func (l *ledger) Restart(units ...string)            { l.state.Pending = append(l.state.Pending, units...) }
func (l *ledger) SetLabels(labels map[string]string) { l.state.Labels = labels }
func (*ledger) SetTaints([]state.Taint)              {}

func newPass(t *testing.T, c *cluster, l *ledger) *registration.Pass {
	p := &plan.Plan{Node: plan.Node{Name: "m1", Master: true, Successor: "aws:///new",
		Labels: map[string]string{"a": "b"}}}
	config := registration.Config{Log: zap.NewNop(), Root: rootfs.FS(t.TempDir()), Now: time.Now}
	return registration.New(config).Pass(p, cloud.Input{}, l, c)
}

func TestOnlyAnEarlierVMsNodeIsDeleted(t *testing.T) {
	for name, c := range map[string]struct {
		providerID      string
		good            []int
		listed, deleted bool
	}{
		"an earlier VM's":             {"aws:///old", nil, true, true},
		"this VM's":                   {"aws:///new", nil, true, false},
		"on a master that has worked": {"aws:///old", []int{1}, false, false},
	} {
		api := &cluster{node: policy.Node{UID: "u", ProviderID: c.providerID}}
		a := newPass(t, api, &ledger{state: state.State{Good: c.good}}).DeleteOldNode()
		what, _ := a.Describe(t.Context())
		_, err := a.Perform(t.Context())
		if err != nil || strings.HasPrefix(what, "delete the Node m1") != c.listed ||
			(api.node.UID == "") != c.deleted {
			t.Errorf("%s: listed as %q, and left %+v (%v)", name, what, api.node, err)
		}
	}
}

func TestANewNodeGetsTheLabelsAndTheCordonOfTheOldOne(t *testing.T) {
	api := &cluster{node: policy.Node{UID: "first", Cordoned: true}}
	claim := newPass(t, api, &ledger{}).Claim()
	for _, uid := range []string{"first", "second"} {
		if _, err := claim.Perform(t.Context()); err != nil || !api.node.Cordoned || api.labels["a"] != "b" {
			t.Fatalf("the %s Node is %+v, with the labels %v (%v)", uid, api.node, api.labels, err)
		}
		api.node, api.labels = policy.Node{UID: "second"}, nil
	}
	if what, _ := claim.Describe(t.Context()); what != "" {
		t.Errorf("plan still lists %q", what)
	}
}
