package manager_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"go.uber.org/zap"

	"nodeagent/internal/controlplane/addons"
	"nodeagent/internal/controlplane/addons/manager"
	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/plan"
)

type cluster struct {
	manager.Cluster
	applied int
	err     error
}

func (c *cluster) ApplyAddons(context.Context, *addons.Queue) error {
	c.applied++
	return c.err
}

const manifest = plan.AddonDir + "/a.yaml"

func withManifest(t *testing.T) (*manager.Manager, manager.Request) {
	root := rootfs.FS(t.TempDir())
	if err := root.WriteFile(manifest, []byte("{apiVersion: v1, kind: Namespace, metadata: {name: a}}"),
		0o644); err != nil {
		t.Fatal(err)
	}
	return manager.New(manager.Config{Log: zap.NewNop(), Root: root}),
		manager.Request{Plan: &plan.Plan{Node: plan.Node{Master: true}}}
}

func TestAManifestIsNewsOnceAndIsAppliedAgainUnlessTheInputIsStale(t *testing.T) {
	m, request := withManifest(t)
	if m.Describe(request) != "apply "+manifest || m.Check(t.Context(), request.Plan) == "" {
		t.Fatalf("a new manifest is described as %q", m.Describe(request))
	}
	c := &cluster{}
	for i, stale := range []bool{false, false, true} {
		var err error
		request.Stale = stale
		request.Was, err = m.Apply(t.Context(), c, request)
		if err != nil || c.applied != min(i+1, 2) || m.Describe(request)+m.Check(t.Context(), request.Plan) != "" {
			t.Fatalf("run %d: applied %d times (%v)", i, c.applied, err)
		}
	}
}

func TestARefusedAddOnIsNotATimeOutAndIsNotRecordedAsApplied(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, request := withManifest(t)
		record, err := m.Apply(t.Context(), &cluster{err: errors.New("refused")}, request)
		if !errors.Is(err, manager.ErrNotApplied) || errors.Is(err, context.DeadlineExceeded) || record.Stamp != "" {
			t.Errorf("got %+v, %v", record, err)
		}
	})
}
