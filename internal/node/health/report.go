// Package health checks a host's current health with systemd, the components and the API server. It changes nothing,
// except that one probe starts a pod and removes it.
package health

import (
	"fmt"
	"slices"
	"time"

	"nodeagent/internal/plan"
	"nodeagent/internal/state"
)

// Report is the result of one check.
type Report struct {
	Units []UnitReport
	Node  state.Level
	// NodeFault says why Node is not Ready.
	NodeFault error
}

// UnitReport is how one unit is doing.
type UnitReport struct {
	Name, State      string
	Running, Stopped bool
	Restarts         int
	Started          time.Time
	// Fault is nil if the unit runs and passes its probe.
	Fault error
}

// mayCrashAgain reports whether the unit is a controller manager that has exited, and may not have its lease yet.
func (u UnitReport) mayCrashAgain() bool {
	return u.Name == plan.ControllerManager && u.Restarts > 0 && time.Since(u.Started) < LeaseTime
}

// betweenCrashes reports whether the unit has crashed so often that passing its probe now means nothing.
func (u UnitReport) betweenCrashes() bool { return u.Restarts >= crashLoop && u.mayCrashAgain() }

// KeepsCrashing reports whether the unit is failing after a restart, or only looks well between two crashes.
func (u UnitReport) KeepsCrashing() bool {
	return (u.Fault != nil && u.Restarts > 0) || u.betweenCrashes()
}

// Lacks returns why the report falls short of a goal, or nil.
func (r Report) Lacks(goal state.Goal) error {
	var probe error
	for _, u := range r.Units {
		if goal.Has(u.Name) && !u.Running {
			return fmt.Errorf("%s: %w", u.Name, u.Fault)
		}
		if slices.Contains(goal.Well, u.Name) && u.Fault != nil && probe == nil {
			probe = fmt.Errorf("%s: %w", u.Name, u.Fault)
		}
	}
	if r.Node < goal.Node { // often the cause of a failed probe
		return r.NodeFault
	}
	return probe
}

// Attained returns the strictest goal that the report meets. While the API server is down, a restarted unit cannot pass
// its probe, so it only has to be running.
func (r Report) Attained() state.Goal {
	goal := state.Goal{Node: r.Node}
	for _, u := range r.Units {
		switch {
		case u.betweenCrashes():
		case u.Fault == nil && r.Node > state.Unreachable:
			goal.Well = append(goal.Well, u.Name)
		case u.Running && (u.Restarts == 0 || time.Since(u.Started) > settleTime): // not just between two crashes
			goal.Running = append(goal.Running, u.Name)
		}
	}
	return goal
}
