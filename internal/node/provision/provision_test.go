package provision_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"

	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/node/action"
	"nodeagent/internal/node/inventory"
	"nodeagent/internal/node/provision"
	"nodeagent/internal/plan"
)

// network gets its default route at a time.
type network struct {
	provision.Host
	routeAt time.Time
}

func (n network) Facts() plan.Host {
	if time.Now().Before(n.routeAt) {
		return plan.Host{}
	}
	return plan.Host{MTU: 9001}
}

func TestOnlyANewMachineWithoutARouteWaitsForOne(t *testing.T) {
	for name, c := range map[string]struct {
		uptime string
		mtu    int
		waits  bool
	}{
		"new, without a route": {"3.5 1.0", 0, true},
		"new, with a route":    {"3.5 1.0", 9001, false},
		"old, without a route": {"61.0 9.0", 0, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			root, host := rootfs.FS(t.TempDir()), network{routeAt: time.Now().Add(5 * time.Second)}
			rendered := inventory.Rendering{Plan: &plan.Plan{}}
			rendered.Host.MTU = c.mtu
			err := root.WriteFile("/proc/uptime", []byte(c.uptime), 0o644)
			if err == nil {
				p := provision.New(provision.Config{Log: zap.NewNop(), Root: root, Live: true, Host: host})
				err = action.PerformAll(t.Context(), p.AwaitNetwork(rendered))
			}
			if waited := host.Facts().MTU != 0; err != nil || waited != c.waits {
				t.Errorf("%s: waited is %t (%v)", name, waited, err)
			}
		})
	}
}

func TestAVMInAWarmPoolWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		asked := 0
		p := provision.New(provision.Config{Log: zap.NewNop(), Warm: func(context.Context) (bool, error) {
			asked++
			return asked < 4, nil
		}})
		if err := action.PerformAll(t.Context(), p.AwaitWarmPool()); err != nil || asked != 4 {
			t.Errorf("asked %d times (%v)", asked, err)
		}
	})
}
