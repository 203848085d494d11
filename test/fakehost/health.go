package fakehost

import (
	"context"
	"errors"
	"slices"

	"nodeagent/internal/plan"
	"nodeagent/internal/state"
	"nodeagent/internal/verify/health"
)

type checker struct {
	*Host
	node state.Node
}

func (c checker) Check(ctx context.Context, goal state.Goal) (health.Report, error) {
	states, err := systemd{c.Host}.States(ctx, c.node.Names()...)
	defer c.lock()()
	var report health.Report
	if goal.Node > state.Unreachable {
		report.Node, report.NodeFault = c.level()
	}
	for _, s := range states {
		if !goal.Has(s.Name) {
			continue
		}
		u := c.unit(s.Name)
		r := health.UnitReport{
			Name: s.Name, State: s.Active, Running: s.Running(), Stopped: s.Stopped(),
			Restarts: u.restarts, Started: u.since,
		}
		switch {
		case !r.Running:
			r.Fault = errors.New("it is " + r.State)
		case !slices.Contains(goal.Well, s.Name):
		case !u.well() || (s.Name == plan.APIServer && !c.serves()):
			r.Fault = errors.New("its probe fails")
		}
		report.Units = append(report.Units, r)
	}
	return report, err
}

func (c checker) level() (state.Level, error) {
	switch err := c.connect(); {
	case err != nil:
		return state.Unreachable, err
	case !c.unit(plan.Kubelet).well():
		return state.Reached, errors.New("the kubelet has not reported")
	case !c.unit(plan.Containerd).running():
		return state.Registered, errors.New("the runtime is down")
	}
	return state.Ready, nil
}

func (checker) LastError(context.Context, string) string { return Fatal + " is not valid" }

func (checker) Close() {}
