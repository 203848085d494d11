// Package health judges a host by what systemd, the components and the API
// server say of it now. It changes nothing.
package health

import (
	"fmt"
	"slices"
	"time"
)

// Level is how far a Node has come.
type Level int

// The levels. Their numbers are stored in the state.
const (
	// Unreachable is a host that cannot reach the API server, or is not let in.
	Unreachable Level = iota
	// Reached has no Node that its running kubelet has reported on.
	Reached
	Registered
	Ready
)

func (l Level) String() string {
	return []string{"unreachable", "not registered", "registered", "ready"}[l]
}

// Subject is a host, as far as judging it goes.
type Subject struct {
	Name   string `json:"name"`
	Master bool   `json:"master,omitempty"`
	// Want is Registered where the user brings the pod network, else Ready.
	Want  Level  `json:"want"`
	Units []Unit `json:"units"`
}

// Unit is a service that must be running.
type Unit struct {
	Name  string `json:"name"`
	Probe string `json:"probe,omitempty"`
}

// Names returns the names of the subject's units.
func (s Subject) Names() []string {
	var names []string
	for _, u := range s.Units {
		names = append(names, u.Name)
	}
	return names
}

// Goal is a degree of health.
type Goal struct {
	// Running must be active, and Well must also pass their probes.
	Running []string `json:"running,omitempty"`
	Well    []string `json:"well,omitempty"`
	Node    Level    `json:"node"`
}

// Healthy is the goal of a boot.
func (s Subject) Healthy() Goal { return Goal{Well: s.Names(), Node: s.Want} }

// Has reports whether the goal asks anything of a unit.
func (g Goal) Has(unit string) bool {
	return slices.Contains(g.Running, unit) || slices.Contains(g.Well, unit)
}

// Report is what one look found.
type Report struct {
	Units []UnitReport
	Node  Level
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

// Lacks returns why the report falls short of a goal, or nil.
func (r Report) Lacks(goal Goal) error {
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

// Attained returns the goal that the report just meets. With the API server
// down, a restarted unit cannot pass its probe, so it need only run.
func (r Report) Attained() Goal {
	goal := Goal{Node: r.Node}
	for _, u := range r.Units {
		switch {
		case u.Fault == nil && r.Node > Unreachable:
			goal.Well = append(goal.Well, u.Name)
		case u.Running && (u.Restarts == 0 || time.Since(u.Started) > settleTime): // not just between two crashes
			goal.Running = append(goal.Running, u.Name)
		}
	}
	return goal
}
