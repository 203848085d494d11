package drift_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/host/systemd"
	"nodeagent/internal/node/drift"
	"nodeagent/internal/node/inventory"
	"nodeagent/internal/plan"
	"nodeagent/internal/plan/step"
)

type host struct {
	root           rootfs.FS
	sysctls        map[string]string
	kubelet, rules string
	slowChecks     int
}

func (*host) Facts() plan.Host            { return plan.Host{} }
func (h *host) Sysctl(name string) string { return h.sysctls[name] }

func (h *host) write(t *testing.T, path, text string) {
	if err := h.root.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
}

// tracked returns a detector on a host that matches its plan, except for a sysctl that the kernel has refused.
func tracked(t *testing.T) (*drift.Detector, *host) {
	h := &host{root: rootfs.FS(t.TempDir()), sysctls: map[string]string{"a.b": "7"}, kubelet: "active"}
	d := drift.New(drift.Config{
		Root: h.root, Now: time.Now, Host: h, Inventory: inventory.New(h.root, true, time.Now, nil, nil),
		States: func(_ context.Context, names ...string) (states []systemd.State, _ error) {
			for _, name := range names {
				states = append(states, systemd.State{Name: name, Active: h.kubelet})
			}
			return states, nil
		},
		Firewall: func(context.Context, *plan.Plan) string { return h.rules },
		Slow:     []drift.Check{func(context.Context, *plan.Plan) string { h.slowChecks++; return "" }},
	})
	h.write(t, "/etc/a", "right")
	d.Track(&plan.Plan{
		Files: []plan.File{
			{Path: "/etc/a", Data: []byte("right"), Mode: 0o644, Step: step.Services},
			{Path: "/srv/unwritten", Mode: 0o644, Step: step.Params},
		},
		Units: []plan.Unit{{Name: plan.Kubelet}}, Sysctls: map[string]string{"a.b": "7", "refused": "1"},
		Renew: time.Now().Add(time.Hour),
	}, step.Set{step.Services}, inventory.Rendering{})
	d.TrackUnits(nil)
	d.TrackSysctls()
	return d, h
}

func TestEachKindOfDrift(t *testing.T) {
	for want, harm := range map[string]func(*testing.T, *host){
		"":                                     func(*testing.T, *host) {},
		"/etc/a has changed":                   func(t *testing.T, h *host) { h.write(t, "/etc/a", "edited") },
		"kubelet.service is stopped":           func(_ *testing.T, h *host) { h.kubelet = "failed" },
		"the sysctl a.b has changed":           func(_ *testing.T, h *host) { h.sysctls["a.b"] = "8" },
		"rules":                                func(_ *testing.T, h *host) { h.rules = "rules" },
		"the certificates are due for renewal": func(*testing.T, *host) { time.Sleep(2 * time.Hour) },
	} {
		synctest.Test(t, func(t *testing.T) {
			d, h := tracked(t)
			harm(t, h)
			d.Suspend(true)
			during := d.Check(t.Context())
			d.Suspend(false)
			if got := d.Check(t.Context()); got != want || during != "" {
				t.Errorf("got %q, and %q during a change; want %q", got, during, want)
			}
		})
	}
}

func TestAUnitThatIsStillToStartIsNotDrift(t *testing.T) {
	d, h := tracked(t)
	h.kubelet = "inactive"
	d.TrackUnits([]string{plan.Kubelet})
	if got := d.Check(t.Context()); got != "" {
		t.Errorf("got %q", got)
	}
}

func TestSlowChecksRunFourTimesAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, h := tracked(t)
		for range 60 {
			d.Check(t.Context())
			time.Sleep(time.Second)
		}
		if h.slowChecks != 4 {
			t.Errorf("ran %d times", h.slowChecks)
		}
	})
}
