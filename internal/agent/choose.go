package agent

import (
	"bytes"
	"context"
	"fmt"

	"nodeagent/internal/plan/step"
	"nodeagent/internal/policy"
	"nodeagent/internal/state"
	"nodeagent/internal/state/store"
	"nodeagent/internal/text/problem"
)

// choice is what a job is to bring the host to.
type choice struct {
	// current is nil if there is no generation that can be read.
	current *state.Generation
	// adopted says that current's plan was read from the host, and has yet to be stored.
	adopted bool
	target  policy.Target
	// rendered is the target's input as it renders now, and unrendered why it does not.
	rendered   rendering
	unrendered error
	// caveats say what a rollback has had to make do with.
	caveats []string
	// from is the state that all this follows from.
	from []byte
}

// choose finds the target, unless it has done so for the same state before.
func (j *job) choose(ctx context.Context) error {
	from := j.state.File().Data
	if bytes.Equal(from, j.from) {
		return nil
	}
	j.choice = choice{}
	r := j.renderer()
	r.foreign = j.foreign
	unreadable := j.findCurrent(ctx, r)
	goesBack := j.request.Intent == policy.Undo ||
		(j.request.Intent != policy.Apply && policy.PhaseOf(j.state) == policy.RollingBack)
	if unreadable != nil && goesBack { // to leave a generation takes only its number
		j.current = &state.Generation{Number: j.state.Current, Steps: j.request.Steps}
		j.caveats = append(j.caveats, unreadable.Error()+"; so its credentials are not kept, nor its document held")
	}
	t, err := policy.Choose(j.state, j.current, j.request)
	if err != nil && unreadable != nil {
		return fmt.Errorf("%w that can be read: %w", err, unreadable)
	} else if err != nil {
		return err
	}
	j.target, r.holdEtcd = t, t.Cause != policy.Drift
	if t.Cause.GoesBack() {
		err = j.chooseEarlier(ctx, r)
	} else {
		err = j.chooseLatest(ctx, r)
	}
	if err == nil {
		j.from = from
	}
	return err
}

// findCurrent returns why the current generation cannot be read, if there should be one.
func (j *job) findCurrent(ctx context.Context, r renderer) error {
	if j.state.Current != 0 {
		g, err := store.Generation(j.Root, j.state.Current)
		if err != nil {
			return err
		}
		if g.Plan == nil {
			g.Plan = r.adopt(ctx, j.state, g)
			j.adopted = g.Plan != nil
		}
		j.current = &g
	}
	if j.request.Intent == policy.Repair && !j.request.Steps.Has(step.Services) {
		j.current = lastFiles(j.Root, j.current, j.request.Steps)
	}
	return nil
}

func (j *job) chooseLatest(ctx context.Context, r renderer) error {
	c := policy.Candidates{Now: j.Clock.Now()}
	if j.target.Cause != policy.NewInput {
		c.Stored, c.Builds = *j.current, r.buildsOf(j.current.Plan)
	}
	if j.target.Input.Documents != nil { // what --only wrote is stored without its input
		j.rendered, j.unrendered = r.render(ctx, j.state, j.target.Generation)
	}
	if j.unrendered != nil && (j.request.Intent != policy.Repair || c.Stored.Plan == nil) {
		return j.unrendered
	}
	c.Rendered = j.rendered.plan
	j.target = policy.Select(j.target, j.request.Intent, c)
	return nil
}

// warnings returns those about the target's input.
func (c choice) warnings() problem.List {
	if c.rendered.plan == nil {
		return nil
	}
	return c.rendered.Problems
}
