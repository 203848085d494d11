package policy

import (
	"testing"

	"nodeagent/internal/api"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/plan/step"
	"nodeagent/internal/state"
)

func TestChoose(t *testing.T) {
	document := func(text string) edit { return func(s *Situation) { s.Request.Input = input(text) } }
	intent := func(i Intent) edit { return func(s *Situation) { s.Request.Intent = i } }
	bad, badPlan := &state.Rejection{Fingerprint: input("bad").Fingerprint()}, &state.Rejection{Fingerprint: "plan"}
	rejected := func(s *Situation) { s.State.Rejected, s.State.RejectedPlan = bad, badPlan }
	failed := func(s *Situation) { s.State.Verification = &state.Verification{Previous: 6, Failed: "crashes"} }
	moved := func(s *Situation) { s.Request.Input.Instance.ID, s.Request.Input.Endpoint.URL = "i-2", "https://m" }
	files, some := step.Set{step.Params}, step.Set{step.Services}
	steps := func(set step.Set) edit { return func(s *Situation) { s.Request.Steps = set } }
	fresh := func(text string, steps step.Set) Target {
		return Target{Cause: NewInput, Generation: state.Generation{Input: input(text), Steps: steps}}
	}
	back := func(c Cause, n int) Target { return Target{Cause: c, Generation: state.Generation{Number: n}} }
	current := func(edits ...edit) Target {
		s := with(onNode, edits...)()
		return Target{Generation: *s.Current, Rejected: s.State.Rejected, RejectedPlan: s.State.RejectedPlan}
	}
	onNewVM := func(s *Situation) { s.Current.Input.Instance.ID, s.Current.Input.Endpoint.URL = "i-2", "https://m" }
	hasSteps := func(set step.Set) edit { return func(s *Situation) { s.Current.Steps = set } }
	planRejected := func(s *Situation) { s.State.RejectedPlan = badPlan }
	all := step.All()
	for _, r := range []row[Target]{
		when("a new document", fresh("new", all), document("new"), rejected),
		when("the first boot", fresh("old", all), noCurrent),
		when("only writing files", fresh("old", files), steps(files)),
		when("pinned credentials", fresh("old", all), func(s *Situation) { s.Current.Input.Pinned = []byte("x") }),
		when("the same document", current(onNewVM, planRejected, hasSteps(some)), moved, planRejected, steps(some)),
		when("a rejected document", current(rejected, onNewVM), document("bad"), moved, rejected),
		when("a rejected document, forced", fresh("bad", all), document("bad"), rejected, forced),
		when("fleet retry", fresh("bad", all), document("bad"), rejected,
			func(s *Situation) { s.Request.Again = true }),
		when("a rejected plan, forced", current(), planRejected, forced),
		when("an inconclusive document", fresh("bad", all), document("bad"), func(s *Situation) {
			s.State.Rejected = &state.Rejection{Fingerprint: bad.Fingerprint, Outages: 1}
		}),
		when("a revert", current(onNewVM, hasSteps(some)), rejected, moved, steps(some)),
		when("a repair", current(rejected), document("new"), rejected, intent(Repair), forced),
		when("a failed verification", back(FailedVerification, 6), failed),
		when("files have no verification", current(hasSteps(files)), failed, hasSteps(files)),
		when("a rollback", back(ByHand, 5), intent(Undo), func(s *Situation) { s.State.Good = []int{5, 9, 3, 7} }),
	} {
		s := with(with(onNode, document("old")), r.edits...)()
		got, err := Choose(s.State, s.Current, s.Request)
		errorHas(t, r.name, err, "")
		equal(t, r.name, got, r.want)
	}
	for _, r := range []row[string]{
		when("a repair before the first boot", "no generation has been applied", intent(Repair), noCurrent),
		when("nothing to roll back to", "generation 7 has no good one before it", intent(Undo)),
	} {
		s := with(onNode, r.edits...)()
		_, err := Choose(s.State, s.Current, s.Request)
		errorHas(t, r.name, err, r.want)
	}
}

func TestDocumentOf(t *testing.T) {
	const url = "s3://bucket/node.yaml"
	in := input("KUBE_ENV_URL: " + url)
	in.Values = map[cloud.Item][]byte{{Kind: cloud.URL, Name: url}: []byte("MAX_PODS: 50")}
	unversioned := DocumentOf(in, epoch)
	equal(t, "no input", DocumentOf(cloud.Input{}, epoch), api.Document{})
	equal(t, "no versions", unversioned, api.Document{ID: unversioned.ID})
	equal(t, "another document has the same ID", DocumentOf(input("MAX_PODS: 9"), epoch).ID == unversioned.ID, false)

	in.Versions, in.Pinned = map[string]string{url: "v7"}, []byte("KUBE_PROXY_TOKEN: newer")
	got := DocumentOf(in, epoch)
	equal(t, "versioned and pinned", []any{got.ID, got.Versions, len(got.Source)},
		[]any{unversioned.ID, list("v7"), 10})
}
