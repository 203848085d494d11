package agent

import (
	"bytes"
	"cmp"
	"context"
	"fmt"

	"nodeagent/internal/pki"
	"nodeagent/internal/plan"
	"nodeagent/internal/plan/step"
	"nodeagent/internal/reconcile"
	"nodeagent/internal/render/master"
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
	target  reconcile.Target
	// rendered is the target's input as it renders now, and unrendered why it does not.
	rendered   rendering
	unrendered error
	// from is the state that all this follows from.
	from []byte
}

// content returns the state without whose it is, which no plan depends on.
func content(st state.State) []byte {
	st.Machine, st.Instance = "", ""
	return st.File().Data
}

// choose finds the target, unless it has done so for the same state before.
func (j *job) choose(ctx context.Context) error {
	from := content(*j.state)
	if bytes.Equal(from, j.from) {
		return nil
	}
	j.choice = choice{}
	r := j.renderer()
	r.foreign = j.foreign
	unreadable := j.findCurrent(ctx, r)
	t, err := reconcile.Choose(j.state, j.current, j.request)
	if err != nil && unreadable != nil {
		return fmt.Errorf("%w that can be read: %w", err, unreadable)
	} else if err != nil {
		return err
	}
	j.target = t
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
	if j.request.Intent == reconcile.Repair && !j.request.Steps.Has(step.Services) {
		j.current = lastFiles(j.Root, j.current, j.request.Steps)
	}
	return nil
}

func (j *job) chooseLatest(ctx context.Context, r renderer) error {
	c := reconcile.Candidates{Now: j.Clock.Now()}
	if j.target.Cause != reconcile.NewInput {
		c.Stored, c.Builds = *j.current, r.buildsOf(j.current.Plan)
	}
	if j.target.Snapshot.Documents != nil { // what --only wrote is stored without its input
		j.rendered, j.unrendered = r.render(ctx, j.state, j.target.Generation)
	}
	if j.unrendered != nil && (j.request.Intent != reconcile.Repair || c.Stored.Plan == nil) {
		return j.unrendered
	}
	c.Rendered = j.rendered.plan
	j.target = reconcile.Select(j.target, j.request.Intent, c)
	return nil
}

// chooseEarlier renders an earlier generation's input under the credentials of the one that is left.
func (j *job) chooseEarlier(ctx context.Context, r renderer) error {
	stored, err := store.Generation(j.Root, j.target.Number)
	if err != nil {
		return err
	}
	g, left := stored, j.current.Snapshot
	g.Snapshot.Instance, g.Snapshot.Endpoint = left.Instance, left.Endpoint
	unpinned, err := r.render(ctx, j.state, g)
	if err != nil && stored.Plan == nil {
		return err
	}
	j.rendered, j.unrendered = unpinned, err
	newer := r.resolve(ctx, left, step.Set{step.Services})
	g.Snapshot.Pinned = newer.Pin(unpinned.Result, j.allKeys(cmp.Or(unpinned.plan, stored.Plan)))
	if !bytes.Equal(g.Snapshot.Pinned, stored.Snapshot.Pinned) {
		j.rendered, j.unrendered = r.render(ctx, j.state, g)
		if j.unrendered != nil { // the stored files would bring the older credentials back
			return j.unrendered
		}
	}
	j.target.Generation = g
	j.target = reconcile.Back(j.target, j.state, reconcile.Rollback{
		From: *j.current, Unpinned: unpinned.plan,
		Candidates: reconcile.Candidates{
			Stored: stored, Rendered: j.rendered.plan, Builds: r.buildsOf(stored.Plan), Now: j.Clock.Now(),
		},
	})
	return nil
}

// allKeys returns an older plan's encryption configuration with the keys that
// have been added since, or nil if there are none.
func (j *job) allKeys(old *plan.Plan) []byte {
	planned, _ := old.File(master.EncryptionFile)      // a node has none
	inUse, _ := j.Root.ReadFile(master.EncryptionFile) // nor has one that cannot be read any key to keep
	before, err := pki.ParseEncryption(planned.Data)
	now, nowErr := pki.ParseEncryption(inUse)
	if err != nil || nowErr != nil || bytes.Equal(before.Keeping(now).Text, planned.Data) {
		return nil
	}
	return before.Keeping(now).Text
}

// warnings returns those about the target's input.
func (c choice) warnings() problem.List {
	if c.rendered.plan == nil {
		return nil
	}
	return c.rendered.Problems
}
