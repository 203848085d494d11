package policy

import (
	"bytes"
	"reflect"
	"slices"
	"strings"

	"nodeagent/internal/plan"
	"nodeagent/internal/state"
)

// Rollback is the input to Back. Its Rendered plan is rendered from the earlier input with the newer credentials,
// because a rollback keeps those.
type Rollback struct {
	Candidates
	// From is the generation that is being rolled back.
	From state.Generation
	// Unpinned is the plan that the earlier input renders to with its own credentials, or nil.
	Unpinned *plan.Plan
}

// Back completes the target of a rollback. The target gets the files that the earlier generation really had, except for
// those that hold credentials, and records which input or plan must not be applied again.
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
	t.Rejected = st.Rejected // If this is set, metadata still has the document that was rejected before.
	if t.Rejected == nil && (!sameInput || t.Input.Pinned != nil) {
		t.Rejected = &state.Rejection{Fingerprint: left, Reason: reason, Outages: outages}
	}
	if r.Rendered != nil && (sameInput || fingerprint(r.Rendered) != fingerprint(t.Plan)) {
		t.RejectedPlan = &state.Rejection{Fingerprint: fingerprint(r.Rendered), Reason: reason, Outages: outages}
	}
	return t
}

// ReplacedText explains which binaries a rollback leaves at their newer version.
func (t Target) ReplacedText() string {
	return "a rollback cannot bring back the image's binaries, so the newer " +
		strings.Join(t.Replaced, ", ") + " stays in use"
}

func (r Rollback) replaced() []string {
	var binaries []string
	if r.Stored.Plan != nil {
		for _, u := range r.Stored.Plan.Units {
			if u.Build != "" && u.Build != r.Builds[u.Program] {
				binaries = append(binaries, u.Program)
			}
		}
	}
	return binaries
}

// merged returns the stored plan, updated with whatever the newer credentials change and with the installed binaries.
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

	// The newer credentials may add or remove a unit.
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

// add adds a rendered file to a plan, along with any files that it refers to and that the plan lacks.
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
