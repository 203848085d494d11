package policy

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"nodeagent/internal/config/kube"
	"nodeagent/internal/config/settings"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/pki"
	"nodeagent/internal/plan"
	"nodeagent/internal/plan/step"
	"nodeagent/internal/render/master"
	"nodeagent/internal/state"
)

var (
	epoch   = time.Date(2030, 1, 10, 12, 30, 0, 0, time.UTC)
	errDown = errors.New("connection refused")
	home    = master.HomeOn(true)
)

// The verdicts of Decide that are not refusals. Any other verdict in a table is a part of the refusal's message.
const (
	proceeds = "(proceeds)"
	waits    = "(waits)"
)

func asks(q Question) string { return "(asks about " + q.String() + ")" }

func input(text string) cloud.Input {
	return cloud.Input{Documents: []cloud.Text{{Source: "kube-env", Data: []byte(text)}}}
}

func list(words string) []string {
	if words == "" {
		return nil
	}
	return strings.Fields(words)
}

func nodePlan() *plan.Plan {
	return &plan.Plan{
		Node: plan.Node{
			Name: "a", Version: "v1.34.3", Networked: true,
			Dependencies: plan.Dependencies{Server: "api.test:443", ProxyToken: "t1", Trusted: list("ca1")},
		},
		Files: []plan.File{plan.Public(plan.KubeletConfig, nil)},
		Units: []plan.Unit{{Name: plan.Kubelet, Roots: list(plan.KubeletConfig), Program: "/bin/kubelet", Build: "1"}},
	}
}

func masterPlan() *plan.Plan {
	p := nodePlan()
	p.Node.Master = true
	p.Units = append(p.Units, plan.Unit{Name: plan.Etcd, Program: "/etcd-3.5.30", Build: "1"})
	p.Datastore = plan.Datastore{Data: home.Data, VersionFile: home.VersionFile()}
	p.Invariants = plan.Invariants{
		Authority: "ca1", Trusted: list("ca1"), Services: list("10.0.0.0/16"), Pods: list("10.244.0.0/16"),
		Names: list("api.test"), Port: "443", Issuers: list("issuer1"), AccountKeys: list("key1"),
		ProxyTokens: list("t1"),
	}
	return p
}

// changing returns the situation of a healthy host whose daemon has found a new document that alters the kubelet's
// configuration. Every question has an answer that allows the change.
func changing(newPlan func() *plan.Plan) Situation {
	node := state.NodeOf(newPlan())
	s := Situation{
		Now:     epoch,
		Request: Request{Steps: step.All()},
		State:   &state.State{Current: 7, Good: []int{7}, Node: node, Labels: map[string]string{}},
		Current: &state.Generation{Number: 7, Steps: step.All(), Plan: newPlan(), Input: input("old")},
		Target: Target{Cause: NewInput, Runs: node.Version,
			Generation: state.Generation{Steps: step.All(), Plan: newPlan(), Input: input("new")}},
		Input:  &settings.Result{Settings: &settings.Settings{Name: "a", RolloutSpread: time.Hour}},
		Hosted: true, Live: true, Unattended: true,
		Changed: list(plan.KubeletConfig), Running: node.Names(),
		Answers: Answers{
			Server: &kube.Version{Minor: 40}, Drain: &Drain{Cordoned: true, Kubelet: kube.Version{Minor: 34}},
			Login: &Login{}, Admission: &Admission{}, Serving: &Serving{Signed: true}, SlotGrant: &SlotGrant{},
			Lock: &LockAt{Now: epoch}, Health: new(node.Healthy()), Nodes: &Nodes{}, Values: &Values{},
			Memory: new(""), Snapshot: &Snapshot{},
		},
	}
	s.Documents.Running, s.Documents.Wants = "d0", "d1"
	return s
}

func onNode() Situation { return changing(nodePlan) }

func onMaster() Situation {
	s := changing(masterPlan)
	s.Stored = master.Stored{Home: home, HasData: true, Files: map[string][]byte{}}
	return s
}

// edit changes one aspect of a situation.
type edit = func(*Situation)

func with(base func() Situation, edits ...edit) func() Situation {
	return func() Situation {
		s := base()
		for _, e := range edits {
			e(&s)
		}
		return s
	}
}

func forced(s *Situation)       { s.Request.Force = true }
func neverWorked(s *Situation)  { s.State.Good = nil }
func neverJoined(s *Situation)  { s.State.Labels = nil }
func noCurrent(s *Situation)    { s.Current = nil }
func noStoredPlan(s *Situation) { s.Current.Plan = nil }
func noData(s *Situation)       { s.NoData, s.Stored.HasData = true, false }
func restoring(s *Situation)    { s.Data.Restoring = true }
func newCluster(s *Situation)   { s.Data.NewCluster = "n1" }
func unreadable(s *Situation)   { s.Data.Unreadable = errors.New("bad page") }
func unanswered(s *Situation)   { s.Answers = Answers{Health: s.Health, SlotGrant: s.SlotGrant} }
func noRestart(s *Situation)    { s.Changed = nil }
func sameDocument(s *Situation) { s.Documents.Wants = s.Documents.Running }
func attended(s *Situation)     { s.Unattended = false }
func notLive(s *Situation)      { s.Live = false }
func guessed(s *Situation)      { s.Input.Version.Guess = true }
func onlyFiles(s *Situation)    { s.Target.Steps = step.Set{step.Params} }
func selfDraining(s *Situation) { s.Target.Plan.Node.Fleet.DrainForUpgrade = true }

func severalMasters(s *Situation) {
	s.State.Node.Shared, s.Target.Plan.Datastore.Shared, s.Target.Plan.Datastore.Self = true, true, "a"
}

func cause(c Cause) edit           { return func(s *Situation) { s.Target.Cause = c } }
func changed(paths ...string) edit { return func(s *Situation) { s.Changed = paths } }

func version(v string) edit {
	return func(s *Situation) { s.Target.Plan.Node.Version, s.Target.Runs = v, v }
}

func identity(id state.ClusterIdentity) edit {
	return func(s *Situation) { s.Stored.Files[home.ClusterIdentityFile()] = id.File("").Data }
}

var testCA = sync.OnceValue(func() pki.Pair {
	ca, err := pki.NewCA("test", epoch)
	if err != nil {
		panic(err)
	}
	return ca
})

func storedSigner(s *Situation) { s.Stored.Files[home.Keys+"/ca.crt"] = testCA().CertPEM() }

// encryption returns a configuration for Secrets, whose first key writes. The key "plain" is the identity provider.
func encryption(keys string) []byte {
	text := "kind: EncryptionConfiguration\nresources:\n- resources: [secrets]\n  providers:\n"
	for _, key := range list(keys) {
		if key == "plain" {
			text += "  - identity: {}\n"
		} else {
			text += "  - kms: {name: " + key + "}\n"
		}
	}
	return []byte(text)
}

func setKeys(p *plan.Plan, keys string) {
	p.Files = slices.DeleteFunc(p.Files, func(f plan.File) bool { return f.Path == master.EncryptionFile })
	if keys != "" {
		p.Files = append(p.Files, plan.Secret(master.EncryptionFile, encryption(keys)))
	}
}

func keys(was, now string) edit {
	return func(s *Situation) {
		setKeys(s.Current.Plan, was)
		setKeys(s.Target.Plan, now)
	}
}

// stored returns one object of a resource, encrypted with a key.
func stored(resource, key string) pki.Samples {
	samples, value := pki.Samples{}, "k8s:enc:kms:v2:"+key+":body"
	if key == "plain" {
		value = "k8s\x00body"
	}
	samples.Add("/registry", "/registry/"+resource+"/default/x", []byte(value))
	return samples
}

type row[T any] struct {
	name  string
	want  T
	edits []edit
}

func when[T any](name string, want T, edits ...edit) row[T] { return row[T]{name, want, edits} }

func equal[T any](t *testing.T, name string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\n got %+v\nwant %+v", name, got, want)
	}
}

// errorHas checks that an error contains want, or is nil if want is "".
func errorHas(t *testing.T, name string, err error, want string) {
	t.Helper()
	if (err == nil) != (want == "") || !strings.Contains(fmt.Sprint(err), want) {
		t.Errorf("%s: got the error %v, want %q", name, err, want)
	}
}

// verdicts checks whether Decide proceeds, waits, asks or refuses.
func verdicts(t *testing.T, base func() Situation, rows ...row[string]) {
	t.Helper()
	for _, r := range rows {
		d := Decide(with(base, r.edits...)())
		got := map[Verb]string{Proceed: proceeds, Wait: waits, Ask: asks(d.Question)}[d.Verb]
		if refusal, ok := errors.AsType[Refusal](d.Reason); ok && d.Verb == Refuse {
			got = refusal.Error()
		}
		if !strings.Contains(got, r.want) {
			t.Errorf("%s: got %q, want %q", r.name, got, r.want)
		}
	}
}

// decides checks that Decide proceeds, and compares one part of its decision.
func decides[T any](t *testing.T, base func() Situation, part func(Decision) T, rows ...row[T]) {
	t.Helper()
	for _, r := range rows {
		d := Decide(with(base, r.edits...)())
		if d.Verb != Proceed {
			t.Errorf("%s: did not proceed: %+v", r.name, d)
		}
		equal(t, r.name, part(d), r.want)
	}
}
