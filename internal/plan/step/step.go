// Package step names the steps of a boot. It does no I/O.
package step

import (
	"fmt"
	"slices"
	"strings"
)

// Step is one part of a boot. Every file that the agent owns belongs to one.
type Step string

// The steps.
const (
	Disks    Step = "disks"
	Release  Step = "release"
	Params   Step = "params"
	Services Step = "services"
	Script   Step = "script"
)

// Set is a choice of steps, in the order in which they run.
type Set []Step

// All returns every step.
func All() Set { return Set{Disks, Release, Params, Services, Script} }

// Parse reads a comma list of steps. An empty one means all.
func Parse(list string) (Set, error) {
	if strings.TrimSpace(list) == "" {
		return All(), nil
	}
	var chosen Set
	for name := range strings.SplitSeq(list, ",") {
		s := Step(strings.TrimSpace(name))
		if !All().Has(s) {
			return nil, fmt.Errorf("%q is not a step; the steps are disks, release, params, services and script", s)
		}
		chosen = append(chosen, s)
	}
	return slices.DeleteFunc(All(), func(s Step) bool { return !chosen.Has(s) }), nil
}

// Has reports whether any of the given steps is in the set.
func (s Set) Has(steps ...Step) bool {
	return slices.ContainsFunc(steps, func(one Step) bool { return slices.Contains(s, one) })
}

// HasAll reports whether every one of the given steps is in the set.
func (s Set) HasAll(steps Set) bool {
	return !slices.ContainsFunc(steps, func(one Step) bool { return !s.Has(one) })
}
