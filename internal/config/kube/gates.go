package kube

import (
	"fmt"
	"strings"

	"nodeagent/internal/text/tree"
)

// GateOn reports whether a feature gate is on in v, given the user's gates. A gate that v has removed counts as on. A
// gate that v does not have yet counts as off.
func (v Version) GateOn(gates tree.Tree, name string) bool {
	if on, given := gates[name].(bool); given {
		return on
	}
	detail, has := v.detail(Gate, name)
	if !has {
		return v.Supports(Gate, name) != TooNew
	}
	stage, state, _ := strings.Cut(detail, ",")
	if on, given := gates[map[string]string{"alpha": "AllAlpha", "beta": "AllBeta"}[stage]].(bool); given {
		return on
	}
	return detail == "true" || state == "on"
}

// CheckGates finds gates that are on while a gate that they depend on is off. Every component would exit on that.
func (v Version) CheckGates(gates tree.Tree) (faults []Fault) {
	if len(gates) == 0 {
		return nil
	}
	for _, pair := range Names(Need) {
		gate, needed, _ := strings.Cut(pair, "/")
		if v.Supports(Need, pair) == Accepted && v.GateOn(gates, gate) && !v.GateOn(gates, needed) {
			faults = append(faults, Fault{"featureGates", fmt.Sprintf(
				"the feature gate %s needs %s in Kubernetes %s; set %[1]s=false or %[2]s=true", gate, needed, v)})
		}
	}
	return faults
}

// TakesGate reports whether a component knows a gate that the release has.
// The table has no stage for the few that the scheduler does not.
func (v Version) TakesGate(c Component, name string) bool {
	detail, has := v.detail(Gate, name)
	return c != Scheduler || !has || detail != ""
}
