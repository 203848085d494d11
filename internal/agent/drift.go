package agent

import (
	"context"
	"slices"
	"time"

	"nodeagent/internal/apply/addons"
	"nodeagent/internal/apply/hostfiles"
	"nodeagent/internal/plan"
	"nodeagent/internal/plan/step"
	"nodeagent/internal/state"
)

// applied is the plan that is on the host.
type applied struct {
	files []plan.File
	// intact stamps the files as they were when they were last found right.
	intact []hostfiles.Stamp
	// units have been started.
	units []string
	renew time.Time
	// addons stamps the manifests that a master has applied.
	master bool
	addons string
}

func (a *Agent) watch(st *state.State, d *desired) {
	a.mu.Lock()
	a.applied = &applied{files: slices.Concat(d.layout.Files(), d.plan.Files), renew: d.plan.Renew}
	a.mu.Unlock()
	a.watchUnits(st)
}

func (a *Agent) watchUnits(st *state.State) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.applied.master, a.applied.addons = st.Node.Master && a.Root.Live(), st.Addons
	a.applied.units = slices.DeleteFunc(st.Node.Names(), func(name string) bool { return slices.Contains(st.Pending, name) || !a.Root.Live() })
}

func (a *Agent) setBusy(busy bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.busy = busy
}

// Busy reports whether a change is being written or is on trial.
func (a *Agent) Busy() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.busy
}

// Drift says how the host has strayed from the last plan that this agent
// applied, or is "". It may be called while the agent waits.
func (a *Agent) Drift(ctx context.Context) string {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.busy || a.applied == nil {
		return ""
	}
	if due := a.applied.renew; !due.IsZero() && time.Now().After(due) {
		return "the certificates are due for renewal"
	}
	if stamps := hostfiles.Stamps(a.Root, a.applied.files); stamps == nil || !slices.Equal(stamps, a.applied.intact) {
		changes, err := hostfiles.Compare(a.Root, &state.State{}, step.All(), a.applied.files)
		if err != nil {
			return err.Error()
		}
		if len(changes) > 0 {
			return changes[0].Path + " has changed"
		}
		a.applied.intact = stamps
	}
	states, _ := a.Systemd.States(ctx, a.applied.units...) // systemd is asked again at the next look
	for _, unit := range states {
		if unit.Stopped() {
			return unit.Name + " is stopped"
		}
	}
	if a.applied.master {
		if _, stamp := addons.List(a.Root); stamp != a.applied.addons {
			return addons.Dir + " has changed"
		}
	}
	return ""
}
