package policy

import (
	"slices"
	"strings"
	"testing"
	"time"

	"nodeagent/internal/plan"
	"nodeagent/internal/plan/step"
	"nodeagent/internal/state"
)

// planOf returns a plan with a kubelet, and files that are written as PATH=DATA. The path gives the file's kind.
func planOf(files string, changes ...func(*plan.Plan)) *plan.Plan {
	p := nodePlan()
	p.Files, p.Datastore.VersionFile = nil, "/version"
	for _, text := range list(files) {
		path, data, _ := strings.Cut(text, "=")
		f := plan.File{Path: path, Data: []byte(data), Step: step.Services}
		switch path {
		case "/key", "/version":
			f.Keep = true
		case "/link":
			f.Keep, f.Link = true, data
		case "/disk":
			f.Step = step.Disks
		case "/script":
			f.Step = step.Script
		case "/cert": // The first letter stands for its names, and the rest changes when it is renewed.
			f.Issued = data[:1]
		}
		p.Files = append(p.Files, f)
	}
	for _, change := range changes {
		change(p)
	}
	return p
}

func filesOf(p *plan.Plan) string {
	var files []string
	for _, f := range p.Files {
		files = append(files, f.Path+"="+string(f.Data))
	}
	slices.Sort(files)
	return strings.Join(files, " ")
}

func candidates(stored, rendered *plan.Plan) Candidates {
	return Candidates{
		Stored: state.Generation{Steps: step.All(), Plan: stored}, Rendered: rendered,
		Builds: map[string]string{"/bin/kubelet": "1"}, Now: epoch,
	}
}

func otherBasis(p *plan.Plan) { p.Basis = "other addresses" }
func upgraded(p *plan.Plan)   { p.Node.Version = "v1.35.0" }

func TestSelect(t *testing.T) {
	old, next := planOf("/a=1"), planOf("/a=2")
	rejection := func(p *plan.Plan, outages int) *state.Rejection {
		return &state.Rejection{Fingerprint: fingerprint(p), Outages: outages}
	}
	fit := func(path string) func(*plan.Plan) { return func(p *plan.Plan) { p.Datastore.Fit = list(path) } }
	etcd := func(build string) func(*plan.Plan) {
		return func(p *plan.Plan) { p.Units = append(p.Units, plan.Unit{Name: plan.Etcd, Program: "/e", Build: build}) }
	}
	for name, c := range map[string]struct {
		stored, rendered *plan.Plan
		intent           Intent
		rejected         *state.Rejection
		cause            Cause
		files            string
		staysRejected    bool
	}{
		"the same":             {old, old, Apply, rejection(next, 0), Drift, "/a=1", false},
		"the same, rejected":   {old, old, Apply, rejection(old, 0), Drift, "/a=1", true},
		"no stored plan":       {nil, next, Apply, nil, Drift, "/a=2", false},
		"rendering fails":      {planOf("/a=1 /key=1 /link=1"), nil, Apply, nil, Drift, "/a=1 /link=1", false},
		"a new plan":           {old, next, Apply, rejection(old, 0), NewPlan, "/a=2", false},
		"nothing is rejected":  {old, next, Refresh, nil, NewPlan, "/a=2", false},
		"a repair leaves it":   {old, next, Repair, nil, Drift, "/a=1", false},
		"a rejected plan":      {old, next, Apply, rejection(next, 0), Drift, "/a=1", true},
		"an inconclusive plan": {old, next, Apply, rejection(next, 1), NewPlan, "/a=2", false},
		"other addresses":      {old, planOf("/a=2", otherBasis), Repair, rejection(next, 0), NewHost, "/a=2", false},
		"a binary is gone":     {planOf("/a=1", etcd("1")), next, Repair, nil, NewHost, "/a=2", false},
		"etcd has moved on": {planOf("/a=1", etcd("")), planOf("/a=2", fit("/new")), Repair, nil, NewHost,
			"/a=2", false},
		"etcd still fits": {planOf("/a=1", etcd("")), planOf("/a=2", fit("/e")), Repair, nil, Drift,
			"/a=1", false},
	} {
		target := Target{Generation: state.Generation{Number: 7, Steps: step.All()}, RejectedPlan: c.rejected}
		got := Select(target, c.intent, candidates(c.stored, c.rendered))
		equal(t, name, []any{got.Cause, filesOf(got.Plan), got.RejectedPlan != nil, got.Number == 7},
			[]any{c.cause, c.files, c.staysRejected, c.cause == Drift})
	}
	equal(t, "new input",
		Select(Target{Cause: NewInput}, Apply, candidates(old, planOf("", otherBasis))).Cause, NewInput)
}

func repaired(c Candidates, steps step.Set) Target {
	return Select(Target{Generation: state.Generation{Steps: steps}}, Repair, c)
}

func TestWhatARepairTakesFromTheRenderedPlan(t *testing.T) {
	later, soon := epoch.Add(time.Hour), epoch.Add(time.Minute)
	renew := func(at time.Time) func(*plan.Plan) { return func(p *plan.Plan) { p.Renew = at } }
	for name, c := range map[string]struct {
		stored, rendered string
		due              time.Time
		want             string
		renew            time.Time
	}{
		"disks and keys": {"/disk=1 /key=1 /version=1", "/b=2 /disk=2 /key=2 /version=2", soon,
			"/disk=2 /key=2", later},
		"a renewed certificate":    {"/cert=x1", "/cert=x2", soon, "/cert=x2", later},
		"other names":              {"/cert=x1", "/cert=y2", soon, "/cert=x1", soon},
		"other names, never due":   {"/cert=x1", "/cert=y2", time.Time{}, "/cert=x1", time.Time{}},
		"other names, and due":     {"/cert=x1", "/cert=y2", epoch, "/cert=y2", later},
		"due, and no longer there": {"/cert=x1", "", epoch, "/cert=x1", later},
	} {
		stored, rendered := planOf("/a=1 "+c.stored, renew(c.due)), planOf("/a=2 "+c.rendered, renew(later))
		got := repaired(candidates(stored, rendered), step.All()).Plan
		equal(t, name, []any{filesOf(got), got.Renew}, []any{"/a=1 " + c.want, c.renew})
	}
}

func TestARepairFollowsTheStepsOfBothRuns(t *testing.T) {
	all, some := step.All(), step.Set{step.Services}
	script := func(limit time.Duration) func(*plan.Plan) { return func(p *plan.Plan) { p.ScriptLimit = limit } }
	for name, c := range map[string]struct {
		stored, now step.Set
		want        string
		limit       time.Duration
	}{
		"both ran the script": {all, all, "/a=1 /script=1", 1},
		"only this one does":  {some, all, "/a=1 /script=2", 2},
		"this one does not":   {all, some, "/a=1", 2},
	} {
		both := candidates(planOf("/a=1 /script=1", script(1)), planOf("/a=2 /script=2", script(2)))
		both.Stored.Steps = c.stored
		got := repaired(both, c.now).Plan
		equal(t, name, []any{filesOf(got), got.ScriptLimit}, []any{c.want, c.limit})
	}
}

func TestAStoredPlanRunsTheKubeletThatIsInstalled(t *testing.T) {
	elsewhere := func(p *plan.Plan) { p.Units[0].Program = "/opt/kubelet" }
	runs := func(rendered *plan.Plan) string {
		return repaired(candidates(planOf("/a=1"), rendered), step.All()).Runs
	}
	equal(t, "replaced in place", runs(planOf("/a=2", upgraded)), "v1.35.0")
	equal(t, "installed elsewhere", runs(planOf("/a=2", upgraded, elsewhere)), "v1.34.3")
}

// rollBack goes back from the input "new" to "old", after a failed verification.
func rollBack(stored, unpinned, rendered *plan.Plan, change func(*Target, *state.State, *Rollback)) Target {
	target := Target{Cause: FailedVerification, Generation: state.Generation{Input: input("old"), Steps: step.All()}}
	st := &state.State{Verification: &state.Verification{Failed: "crashes", Outages: 2}}
	r := Rollback{Candidates: candidates(stored, rendered), From: state.Generation{Input: input("new")},
		Unpinned: unpinned}
	if change != nil {
		change(&target, st, &r)
	}
	return Back(target, st, r)
}

func TestARollbackRestoresFilesButKeepsNewerCredentials(t *testing.T) {
	old, same := planOf("/a=1 /token=1 /version=1"), planOf("/a=2 /token=1 /version=2")
	for name, c := range map[string]struct {
		stored, unpinned, rendered *plan.Plan
		want                       string
	}{
		"the stored files": {old, same, same, "/a=1 /token=1 /version=2"},
		"a newer token":    {old, same, planOf("/a=2 /token=2"), "/a=1 /token=2"},
		"a removed token":  {old, same, planOf("/a=2"), "/a=1"},
		"what a token refers to": {old, planOf("/a=2 /b=2 /c=2"), planOf("/a=2 /b=2 /c=2 /token=/a,/b"),
			"/a=1 /b=2 /token=/a,/b"},
		"rendering fails":       {old, nil, nil, "/a=1 /token=1"},
		"no stored plan":        {nil, same, same, filesOf(same)},
		"only pinned renders":   {old, nil, same, filesOf(same)},
		"the addresses changed": {old, planOf("", otherBasis), same, filesOf(same)},
		"an older release": {old, same, planOf("/token=1 /a=2 /version=2", upgraded,
			func(p *plan.Plan) { p.Units[0].Program = "/opt/kubelet" }), "/a=1 /token=1 /version=1"},
	} {
		equal(t, name, filesOf(rollBack(c.stored, c.unpinned, c.rendered, nil).Plan), c.want)
	}
}

func TestARollbackTakesWhatCredentialsDetermineFromTheRenderedPlan(t *testing.T) {
	unit := func(name string) func(*plan.Plan) {
		return func(p *plan.Plan) { p.Units = append(p.Units, plan.Unit{Name: name}) }
	}
	objects := func(n int) func(*plan.Plan) { return func(p *plan.Plan) { p.Objects = make([]plan.Object, n) } }
	rendered := planOf("", unit("added"), objects(3), otherBasis, upgraded, func(p *plan.Plan) {
		p.Invariants.Authority, p.Node.Dependencies.ProxyToken = "ca2", "t2"
	})
	got := rollBack(planOf("", unit("removed"), objects(1)), planOf("", unit("removed"), objects(2)), rendered, nil)
	p := got.Plan
	equal(t, "the plan", []any{p.UnitNames(), len(p.Objects), p.Basis, p.Invariants, p.Node.Dependencies, got.Runs},
		[]any{rendered.UnitNames(), 3, rendered.Basis, rendered.Invariants, rendered.Node.Dependencies, "v1.35.0"})
	p = rollBack(planOf("", objects(1)), rendered, planOf("", objects(3)),
		func(_ *Target, _ *state.State, r *Rollback) {
			r.Unpinned = r.Rendered
		}).Plan
	equal(t, "objects that credentials do not alter", len(p.Objects), 1)
}

func TestWhatARollbackRejects(t *testing.T) {
	old, next, earlier := planOf("/a=1"), planOf("/a=2"), &state.Rejection{Fingerprint: "earlier"}
	failure := func(id string) *state.Rejection {
		return &state.Rejection{Fingerprint: id, Reason: "crashes", Outages: 2}
	}
	left := input("new").Fingerprint()
	sameInput := func(t *Target, _ *state.State, _ *Rollback) { t.Input = input("new") }
	for name, c := range map[string]struct {
		rendered       *plan.Plan
		change         func(*Target, *state.State, *Rollback)
		document, plan *state.Rejection
	}{
		"a document":            {old, nil, failure(left), nil},
		"a document and a plan": {next, nil, failure(left), failure(fingerprint(next))},
		"a plan":                {old, sameInput, nil, failure(fingerprint(old))},
		"only credentials differ": {old, func(t *Target, _ *state.State, _ *Rollback) {
			t.Input, t.Input.Pinned = input("new"), []byte("x")
		}, failure(left), failure(fingerprint(old))},
		"by hand": {old, func(t *Target, _ *state.State, _ *Rollback) { t.Cause = ByHand },
			&state.Rejection{Fingerprint: left}, nil},
		"a second rollback": {old, func(_ *Target, st *state.State, _ *Rollback) { st.Rejected = earlier },
			earlier, nil},
	} {
		got := rollBack(old, c.rendered, c.rendered, c.change)
		equal(t, name, []any{got.Rejected, got.RejectedPlan}, []any{c.document, c.plan})
	}
	got := rollBack(old, old, old, func(_ *Target, _ *state.State, r *Rollback) { r.Builds["/bin/kubelet"] = "2" })
	equal(t, "a replaced binary", []string{got.Plan.Units[0].Build, got.Rejected.Reason}, []string{"2",
		"crashes; a rollback cannot bring back the image's binaries, so the newer /bin/kubelet stays in use"})
}
