package recovery_test

import (
	"context"
	"errors"
	"slices"
	"testing"

	"go.uber.org/zap"

	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/logging"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/node/inventory"
	"nodeagent/internal/node/recovery"
	"nodeagent/internal/plan"
	"nodeagent/internal/policy"
	"nodeagent/internal/state"
	"nodeagent/internal/state/store"
)

type units struct{ stopped []string }

func (u *units) Stop(_ context.Context, name string) error {
	u.stopped = append(u.stopped, name)
	return nil
}
func (*units) Reload(context.Context) error             { return nil }
func (*units) Refresh(context.Context, ...string) error { return nil }

// booted returns a host that was configured as the instance i-1, on firmware with the UUID a1, and now has another.
func booted(t *testing.T, uuid string) (*recovery.Store, rootfs.FS, *units) {
	root, u, st := rootfs.FS(t.TempDir()), &units{}, state.New()
	st.Current, st.Identity = 3, state.Identity{Machine: "dmi:a1", Instance: "i-1"}
	st.Node = state.Node{Name: "n", Units: []state.Unit{{Name: plan.Containerd}, {Name: plan.Kubelet}}}
	err := errors.Join(store.Save(root, st), root.WriteFile(plan.KubeletClientCert, nil, 0o600),
		root.WriteFile("/sys/class/dmi/id/product_uuid", []byte(uuid), 0o644))
	if err != nil {
		t.Fatal(err)
	}
	return recovery.New(zap.NewNop(), logging.NewOnce(zap.NewNop()), root, u, inventory.Inventory{}), root, u
}

func on(instance string) cloud.Input {
	return cloud.Input{Instance: cloud.Instance{ID: instance}, Documents: []cloud.Text{{}}}
}

func TestACloneLosesTheOtherMachinesIdentity(t *testing.T) {
	s, root, u := booted(t, "b2")
	if _, foreign, _ := s.Foresee(t.Context(), on("i-2")); !foreign || s.CheckOwner() == nil ||
		!root.Exists(plan.KubeletClientCert) {
		t.Fatal("the clone was not noticed, or looking at it changed it")
	}
	st, err := s.Open(t.Context(), on("i-2"))
	if err != nil || st.Current != 0 || st.Instance != "i-2" || root.Exists(plan.KubeletClientCert) {
		t.Errorf("got %+v (%v)", st, err)
	}
	if !slices.Equal(u.stopped, []string{plan.Kubelet}) {
		t.Errorf("stopped %v", u.stopped)
	}
}

func TestTheCloudOverrulesTheFirmware(t *testing.T) {
	s, root, _ := booted(t, "b2")
	if _, err := s.Open(t.Context(), cloud.Input{}); !errors.Is(err, policy.ErrNoGeneration) {
		t.Errorf("before the cloud has answered: %v", err)
	}
	st, err := s.Open(t.Context(), on("i-1"))
	if err != nil || st.Current != 3 || st.Machine != "dmi:b2" || !root.Exists(plan.KubeletClientCert) {
		t.Errorf("got %+v (%v)", st, err)
	}
}

func TestACorruptStateIsReplacedByItsSpareCopy(t *testing.T) {
	s, root, _ := booted(t, "a1")
	if err := root.WriteFile(state.Path, []byte("{"), 0o600); err != nil {
		t.Fatal(err)
	}
	_, openErr := s.Open(t.Context(), on("i-1"))
	if st, err := store.Load(root); errors.Join(openErr, err) != nil || st.Current != 3 ||
		!root.Exists(state.Path+".corrupt") {
		t.Errorf("got %+v (%v, %v)", st, openErr, err)
	}
}
