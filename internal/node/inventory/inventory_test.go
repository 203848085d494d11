package inventory_test

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"nodeagent/internal/config/kube"
	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/node/inventory"
	"nodeagent/internal/plan"
	"nodeagent/internal/plan/step"
	"nodeagent/internal/state"
)

// host runs every kubelet as one version.
type host string

func (host) Facts() plan.Host { return plan.Host{Cores: 4, Memory: 8 << 30, MTU: 9001} }

func (h host) Version(context.Context, string) (kube.Version, error) {
	return kube.ParseVersion(string(h))
}

func render(t *testing.T, version host, binaries ...string) (inventory.Rendering, error) {
	root := rootfs.FS(t.TempDir())
	doc, err := os.ReadFile("../../../examples/node/kube-env")
	for _, path := range binaries {
		err = errors.Join(err, root.WriteFile(path, []byte(path), 0o755))
	}
	if err != nil {
		t.Fatal(err)
	}
	in := cloud.Input{
		Local: true, Instance: cloud.Instance{Name: "node-1"}, Documents: []cloud.Text{{Source: "kube-env", Data: doc}},
		Values: map[cloud.Item][]byte{{Kind: cloud.Attribute, Name: "node-ip-range"}: []byte("10.244.7.0/24")},
	}
	inv, steps := inventory.New(root, true, time.Now, version, nil), step.Set{step.Services}
	for _, absent := range inv.Resolve(t.Context(), in, steps).Unread {
		in.Values[absent] = nil
	}
	return inv.Render(t.Context(), state.New(), state.Generation{Input: in, Steps: steps})
}

func TestThePlanIsForTheBinariesThatTheHostHas(t *testing.T) {
	r, err := render(t, "v1.33.4", "/usr/local/bin/kubelet", "/usr/bin/kube-proxy", "/usr/sbin/nft")
	if err != nil {
		t.Fatal(err)
	}
	if kubelet := r.Plan.Unit(plan.Kubelet); kubelet.Program != "/usr/local/bin/kubelet" ||
		r.Plan.Node.Version != "v1.33.4" {
		t.Errorf("the plan is for %s, with %+v", r.Plan.Node.Version, kubelet)
	}
}

func TestAHostThatCannotRunThePlanIsToldWhy(t *testing.T) {
	for want, c := range map[string]struct {
		version  host
		binaries []string
	}{
		"kube-proxy is not in": {"v1.33.4", []string{"/usr/bin/kubelet", "/usr/sbin/nft"}},
		"is too old":           {"v1.22.0", []string{"/usr/bin/kubelet", "/usr/bin/kube-proxy", "/usr/sbin/nft"}},
	} {
		if r, err := render(t, c.version, c.binaries...); err == nil || !strings.Contains(err.Error(), want) ||
			r.Plan != nil {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
