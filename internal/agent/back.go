package agent

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"nodeagent/internal/config/settings"
	"nodeagent/internal/pki"
	"nodeagent/internal/plan"
	"nodeagent/internal/plan/step"
	"nodeagent/internal/policy"
	"nodeagent/internal/render/master"
	"nodeagent/internal/state"
	"nodeagent/internal/state/store"
	"nodeagent/internal/text/problem"
)

// chooseEarlier takes the target's generation, or else the newest good one before it that can be had.
func (j *job) chooseEarlier(ctx context.Context, r renderer) (first error) {
	for _, number := range append([]int{j.target.Number}, policy.GoodBefore(j.state, j.target.Number)...) {
		err := j.goBackTo(ctx, r, number)
		if err == nil {
			return nil
		}
		first = cmp.Or(first, err)
		j.caveats = append(j.caveats, fmt.Sprintf("generation %d is passed over: %v", number, err))
	}
	return first
}

// goBackTo renders an earlier generation's input under the credentials of the one that is left.
func (j *job) goBackTo(ctx context.Context, r renderer, number int) error {
	stored, err := store.Generation(j.Root, number)
	if err != nil {
		return err
	}
	g, left := stored, j.current.Input
	if left.Documents != nil {
		g.Input.Instance, g.Input.Endpoint = left.Instance, left.Endpoint
	}
	j.rendered, j.unrendered = r.render(ctx, j.state, g)
	unpinned := j.rendered.plan
	if left.Documents != nil {
		older := r.resolve(ctx, g.Input, step.Set{step.Services})
		pins := r.resolve(ctx, left, step.Set{step.Services}).Pin(older, j.allKeys(cmp.Or(unpinned, stored.Plan)))
		if j.target.Cause == policy.FailedVerification { // these shut nobody out, and may be why it failed
			maps.DeleteFunc(pins, func(name, _ string) bool { return strings.HasPrefix(name, "ETCD_") })
		}
		g = j.pin(ctx, r, g, pins)
	}
	if j.unrendered != nil && stored.Plan == nil {
		return j.unrendered
	}
	j.target.Generation = g
	j.target = policy.Back(j.target, j.state, policy.Rollback{
		From: *j.current, Unpinned: unpinned,
		Candidates: policy.Candidates{
			Stored: stored, Rendered: j.rendered.plan, Builds: r.buildsOf(stored.Plan), Now: j.Clock.Now(),
		},
	})
	return nil
}

// pin gives a generation as many of the newer credentials as it renders with, and keeps that rendering.
func (j *job) pin(ctx context.Context, r renderer, g state.Generation, pins settings.Pins) state.Generation {
	wanted := slices.Sorted(maps.Keys(pins))
	var faults problem.List
	named := func(name string) bool {
		return slices.ContainsFunc(faults, func(p problem.Problem) bool {
			return p.Severity == problem.Error && (p.Name == name || strings.Contains(p.Message, name))
		})
	}
	for _, giveUp := range []func(name, value string) bool{
		func(string, string) bool { return false },
		func(name, value string) bool { return value == "" && named(name) },
		func(_, value string) bool { return value == "" },
		func(name, _ string) bool { return name != settings.EncryptionVariable },
	} {
		maps.DeleteFunc(pins, giveUp)
		pinned, rendered, err := g, j.rendered, j.unrendered
		pinned.Input.Pinned = pins.Document()
		if !bytes.Equal(pinned.Input.Pinned, g.Input.Pinned) {
			rendered, err = r.render(ctx, j.state, pinned)
		}
		if err == nil {
			g, j.rendered, j.unrendered = pinned, rendered, nil
			wanted = slices.DeleteFunc(wanted, func(name string) bool {
				_, kept := pins[name]
				return kept
			})
			break
		}
		errors.As(err, &faults)
	}
	if len(wanted) > 0 {
		j.caveats = append(j.caveats, fmt.Sprintf(
			"generation %d does not work with the newer %s, and has its own again",
			g.Number, strings.Join(wanted, ", ")))
	}
	return g
}

// allKeys returns an older plan's encryption configuration with the keys that
// have been added since, or nil if there are none.
func (j *job) allKeys(old *plan.Plan) []byte {
	if old == nil {
		return nil
	}
	planned, _ := old.File(master.EncryptionFile)      // a node has none
	inUse, _ := j.Root.ReadFile(master.EncryptionFile) // nor has one that cannot be read any key to keep
	if j.current.Plan != nil {
		if f, ok := j.current.Plan.File(master.EncryptionFile); ok { // the file may have drifted
			inUse = f.Data
		}
	}
	before, err := pki.ParseEncryption(planned.Data)
	now, nowErr := pki.ParseEncryption(inUse)
	if err != nil || nowErr != nil || bytes.Equal(before.Keeping(now).Text, planned.Data) {
		return nil
	}
	return before.Keeping(now).Text
}
