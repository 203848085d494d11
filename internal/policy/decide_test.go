package policy

import (
	"fmt"
	"testing"
	"time"

	"nodeagent/internal/config/settings"
	"nodeagent/internal/plan"
	"nodeagent/internal/plan/step"
	"nodeagent/internal/state"
)

// settled returns a healthy node's situation, in which a new document alters the kubelet's file.
func settled() Situation {
	p := &plan.Plan{
		Node:  plan.Node{Name: "a", Version: "v1.34.3", Networked: true},
		Files: []plan.File{plan.Public(plan.KubeletConfig, nil)},
		Units: []plan.Unit{{Name: plan.Kubelet, Roots: []string{plan.KubeletConfig}, Build: "1"}},
	}
	node := state.NodeOf(p)
	return Situation{
		Now:     time.Unix(1e9, 0),
		Request: Request{Steps: step.All()},
		State:   &state.State{Current: 1, Good: []int{1}, Node: node},
		Current: &state.Generation{Number: 1, Steps: step.All()},
		Target:  Target{Cause: NewInput, Generation: state.Generation{Steps: step.All(), Plan: p}},
		Input:   &settings.Result{Settings: &settings.Settings{Name: "a", RolloutSpread: time.Hour}},
		Hosted:  true,
		Changed: []string{plan.KubeletConfig},
		Answers: Answers{Health: new(node.Healthy())},
	}
}

func TestDecide(t *testing.T) {
	kubelet := []string{plan.Kubelet}
	verification := &state.Verification{Previous: 1, Goal: state.Goal{Well: kubelet, Node: state.Ready}}
	for name, c := range map[string]struct {
		alter func(*Situation)
		want  Decision
	}{
		"a change is tried": {func(*Situation) {},
			Decision{Verb: Proceed, Restarts: kubelet, Verification: verification}},
		"one that restarts nothing is not": {func(s *Situation) { s.Changed = nil }, Decision{Verb: Proceed}},
		"nor one with no health to lose": {
			func(s *Situation) { s.Health = &state.Goal{} }, Decision{Verb: Proceed, Restarts: kubelet},
		},
		"health is asked for last": {
			func(s *Situation) { s.Health = nil }, Decision{Verb: Proceed, Question: AskHealth, Restarts: kubelet},
		},
		"a program is an input": {
			func(s *Situation) { s.Target.Cause, s.Changed, s.Target.Plan.Units[0].Build = NewPlan, nil, "2" },
			Decision{Verb: Proceed, Restarts: kubelet, Verification: verification},
		},
		"the daemon waits": {
			func(s *Situation) { s.Request.Seen = s.Now },
			Decision{Verb: Wait, Until: time.Unix(1e9, 0).Add(share("a", time.Hour))},
		},
		"drift does not wait": {
			func(s *Situation) { s.Target.Cause, s.Request.Seen = Drift, s.Now },
			Decision{Verb: Proceed, Restarts: kubelet},
		},
		"a rollback ends the verification": {
			func(s *Situation) {
				s.Target.Cause, s.State.Verification, s.State.Node.Shared = FailedVerification, verification, true
			},
			Decision{Verb: Proceed, Restarts: kubelet},
		},
		"a new version needs the server's": {
			func(s *Situation) { s.Target.Plan.Node.Version = "v1.35.0" }, Decision{Verb: Ask, Question: AskServer},
		},
		"a master among several looks at the turns": {
			func(s *Situation) { s.State.Node.Shared = true }, Decision{Verb: Ask, Question: AskLock},
		},
	} {
		s := settled()
		c.alter(&s)
		if got := Decide(s); describe(got) != describe(c.want) {
			t.Errorf("%s: got %s, want %s", name, describe(got), describe(c.want))
		}
	}
}

func describe(d Decision) string {
	verification := d.Verification
	d.Verification = nil
	return fmt.Sprintf("%+v, on verification %+v", d, verification)
}
