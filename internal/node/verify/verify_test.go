package verify_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"

	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/node/health"
	"nodeagent/internal/node/verify"
	"nodeagent/internal/plan"
	"nodeagent/internal/policy"
	"nodeagent/internal/state"
)

// host is the source of health, and the API server.
type host struct {
	health.Source
	verify.Cluster
	report health.Report
	apiErr error
}

func (h host) Check(context.Context, state.Goal) (health.Report, error) { return h.report, nil }
func (host) LastError(context.Context, string) string                   { return "bad flag" }
func (h host) OwnNode(context.Context) (policy.Node, error)             { return policy.Node{}, h.apiErr }

func run(ctx context.Context, t *testing.T, h host) (*policy.Failure, error) {
	return verify.New(zap.NewNop(), rootfs.FS(t.TempDir()), h).Verify(ctx, verify.Change{
		Plan: &plan.Plan{}, Cluster: h, Start: func(context.Context, func(health.Report) error) error { return nil },
		Verification: state.Verification{Goal: state.Goal{Well: []string{plan.Kubelet}, Node: state.Ready}},
	})
}

func TestVerdicts(t *testing.T) {
	down := errors.New("connection refused")
	for name, c := range map[string]struct {
		host         host
		reason       string
		inconclusive bool
	}{
		"healthy": {host{report: health.Report{Node: state.Ready}}, "", false},
		"a unit stops": {
			host{report: health.Report{Units: []health.UnitReport{{Name: plan.Kubelet, Stopped: true}}}}, "bad flag",
			false,
		},
		"the Node stays NotReady": {
			host{report: health.Report{Node: state.Registered, NodeFault: errors.New("no CNI")}}, "no CNI", false,
		},
		"the Node is deleted": {
			host{report: health.Report{Node: state.Reached, NodeFault: health.ErrNoNode}}, health.ErrNoNode.Error(),
			true,
		},
		"the API server is away": {host{report: health.Report{NodeFault: down}, apiErr: down}, down.Error(), true},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second) // The verdict must outlast this.
			defer cancel()
			failure, err := run(ctx, t, c.host)
			if err != nil || (failure == nil) != (c.reason == "") {
				t.Fatalf("%s: got %+v, %v", name, failure, err)
			}
			if failure != nil && (!strings.Contains(failure.Reason, c.reason) ||
				failure.Inconclusive != c.inconclusive) {
				t.Errorf("%s: got %+v", name, failure)
			}
		})
	}
}

func TestAnInterruptedVerificationHasNoVerdict(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		failure, err := run(ctx, t, host{report: health.Report{Node: state.Registered,
			NodeFault: errors.New("no CNI")}})
		if failure != nil || !errors.Is(err, context.Canceled) {
			t.Errorf("got %+v, %v", failure, err)
		}
	})
}
