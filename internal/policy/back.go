package policy

import (
	"bytes"
	"reflect"
	"slices"
	"strings"

	"nodeagent/internal/plan"
	"nodeagent/internal/state"
)

// Rollback is what Back needs. Its Rendered plan is that of the earlier input
// under the newer credentials, which a rollback keeps.
type Rollback struct {
	Candidates
	// From is the generation that is left.
	From state.Generation
	// Unpinned is what the earlier input renders to under its own credentials, or nil.
	Unpinned *plan.Plan
}

// Back gives the target of a rollback the files that were really there, but
// for those that hold credentials, and says what is not to be tried again.
func Back(t Target, st *state.State, r Rollback) Target {
	switch {
	case r.Rendered == nil:
		t.Plan = r.storedAlone()
	case r.Stored.Plan == nil || r.Unpinned == nil || !r.stillWorks(r.Unpinned):
		t.Plan = r.Rendered
	default:
		t.Plan = r.merged(t)
	}
	t.Runs, t.Replaced = t.Plan.Node.Version, r.replaced()

	reason, outages := "", 0
	if t.Cause == FailedVerification {
		reason, outages = st.Verification.Failed, st.Verification.Outages
		if len(t.Replaced) > 0 {
			reason += "; " + t.ReplacedText()
		}
	}
	left := r.From.Input.Fingerprint()
	sameInput := left == t.Input.Fingerprint()
	t.Rejected = st.Rejected // then metadata still has the document that was rejected before
	if t.Rejected == nil && (!sameInput || t.Input.Pinned != nil) {
		t.Rejected = &state.Rejection{Fingerprint: left, Reason: reason, Outages: outages}
	}
	if r.Rendered != nil && (sameInput || fingerprint(r.Rendered) != fingerprint(t.Plan)) {
		t.RejectedPlan = &state.Rejection{Fingerprint: fingerprint(r.Rendered), Reason: reason, Outages: outages}
	}
	return t
}

// ReplacedText says what a rollback leaves as it is.
func (t Target) ReplacedText() string {
	return "a rollback cannot bring back the image's programs, so the newer " +
		strings.Join(t.Replaced, ", ") + " stays in use"
}

func (r Rollback) replaced() []string {
	var programs []string
	if r.Stored.Plan != nil {
		for _, u := range r.Stored.Plan.Units {
			if u.Build != "" && u.Build != r.Builds[u.Program] {
				programs = append(programs, u.Program)
			}
		}
	}
	return programs
}

// merged returns the stored plan, with whatever the newer credentials alter, and the programs as they are now.
func (r Rollback) merged(t Target) *plan.Plan {
	p := r.storedInUse(t.Steps)
	p.Basis, p.Invariants, p.Node.Dependencies = r.Rendered.Basis, r.Rendered.Invariants, r.Rendered.Node.Dependencies
	if !reflect.DeepEqual(r.Unpinned.Objects, r.Rendered.Objects) {
		p.Objects = r.Rendered.Objects
	}
	p.Files = slices.DeleteFunc(p.Files, func(f plan.File) bool { return r.altered(f.Path) })
	for _, f := range r.Rendered.Files {
		if r.altered(f.Path) {
			r.add(p, f)
		}
	}

	// They may add a unit or take one away, as NODE_IDENTITIES does the controller.
	inOne := func(u plan.Unit) bool { return r.Unpinned.Unit(u.Name).Name != r.Rendered.Unit(u.Name).Name }
	p.Units = slices.DeleteFunc(slices.Clone(p.Units), inOne)
	for _, u := range r.Rendered.Units {
		if inOne(u) {
			p.Units = append(p.Units, u)
		}
	}
	for i, u := range p.Units {
		p.Units[i].Build = r.Builds[u.Program]
	}
	p.Node.Version = versionRun(p, r.Rendered)
	record := r.Stored.Plan
	if p.Node.Version == r.Rendered.Node.Version {
		record = r.Rendered
	}
	if f, ok := record.File(p.Datastore.VersionFile); ok {
		p.Files = append(p.Files, f)
	}
	return p
}

// altered reports whether the newer credentials add, alter or remove a file.
func (r Rollback) altered(path string) bool {
	before, _ := r.Unpinned.File(path)
	after, _ := r.Rendered.File(path)
	return !before.Same(after)
}

// add puts in a rendered file, and those that it names and the plan lacks.
func (r Rollback) add(p *plan.Plan, f plan.File) {
	if _, ok := p.File(f.Path); ok {
		return
	}
	p.Files = append(p.Files, f)
	for _, other := range r.Rendered.Files {
		if bytes.Contains(f.Data, []byte(other.Path)) {
			r.add(p, other)
		}
	}
}
