package scheduler

import (
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"nodeagent/internal/text/problem"
	"nodeagent/internal/text/tree"
)

func text(s string) Text { return Text{problem.Place{Source: "in"}, []byte(s)} }

func file(t testing.TB, path string) Text {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return Text{problem.Place{Source: filepath.Base(path)}, data}
}

func decoded(t testing.TB, data []byte) (out tree.Tree) {
	t.Helper()
	if err := json.Unmarshal(data, &out); err != nil {
		t.Fatal(err)
	}
	return out
}

// releases holds each release's default in full, as the installer gives it.
func releases(t testing.TB) tree.Tree { return decoded(t, file(t, "testdata/releases.json").Data) }

func said(problems problem.List) string {
	var all strings.Builder
	for _, p := range problems {
		all.WriteString(string(p.Severity) + ": " + p.String() + "\n")
	}
	return all.String()
}

func wantSaid(t *testing.T, problems problem.List, want string) {
	t.Helper()
	if got := said(problems); !strings.Contains(got, want) || (want == "" && got != "") {
		t.Errorf("got %q, want %q", got, want)
	}
}

// result is the policy after an upgrade, whether or not it changed.
func result(req Request) ([]byte, problem.List) {
	out, problems := Upgrade(req)
	if out.Data == nil {
		return req.Policy.Data, problems
	}
	return out.Data, problems
}

func TestUpgradeWritesWhatTheInstallerWrote(t *testing.T) {
	for name, c := range map[string]struct{ from, to, warning string }{
		"previous-default":          {"1.3", "1.4", ""},
		"older-hardcoded":           {"3.10", "3.11", ""},
		"no-region-no-zone":         {"1.3", "1.4", ""},
		"current-no-region-no-zone": {"3.10", "3.11", ""},
		"origin-renumbering":        {"1.5", "3.6", ""},
		"custom-weight":             {"1.4", "1.5", "priorities are customised"},
		"null-argument":             {"3.8", "3.9", "the scheduler of 3.9 refuses to start with NoVolumeNodeConflict"},
		"override-old-default":      {"3.6", "3.7", "is an old default"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := "testdata/upgrades/" + name
			req := Request{Policy: file(t, dir+"/input.json"), From: c.from, To: c.to}
			if strings.HasPrefix(name, "override") {
				req.Predicates = file(t, dir+"/predicates.json")
			}
			got, problems := result(req)
			if want := file(t, dir+"/expected.json").Data; string(got) != string(want) {
				t.Errorf("got\n%s\nwant\n%s", got, want)
			}
			wantSaid(t, problems, c.warning)
		})
	}
}

func withoutLast(policy any) tree.Tree {
	out := header()
	for _, key := range listKeys {
		list := policy.(tree.Tree)[key].([]any)
		out[key] = list[:len(list)-1]
	}
	return out
}

func TestEveryEarlierDefaultReachesEveryLaterOne(t *testing.T) {
	all := releases(t)
	if len(all) != len(Versions()) {
		t.Fatalf("%d releases, want %d", len(Versions()), len(all))
	}
	for from, old := range all {
		for to, want := range all {
			if (upgrader{to: from}).target() > (upgrader{to: to}).target() {
				continue
			}
			for _, pair := range [][2]any{{old, want}, {withoutLast(old), withoutLast(want)}} {
				got, problems := result(Request{Policy: Text{Data: encode(pair[0], "")}, From: to, To: to})
				if !reflect.DeepEqual(decoded(t, got), pair[1]) || problems != nil {
					t.Fatalf("%s to %s gave %s\n%s", from, to, got, said(problems))
				}
			}
		}
		if got, _ := result(Request{To: from}); !reflect.DeepEqual(decoded(t, got), old) {
			t.Errorf("a missing policy became %s in %s", got, from)
		}
	}
}

func TestUpgradeOfOneList(t *testing.T) {
	const least, spread = `{"name":"LeastRequestedPriority","weight":1}`, `{"name":"SelectorSpreadPriority","weight":1}`
	const upgraded = `[` + least + `,{"name":"BalancedResourceAllocation","weight":1},` + spread + `]`
	for _, c := range []struct{ name, list, override, want, warning string }{
		{"service spreading", `[` + least + `,{"name":"ServiceSpreadingPriority","weight":1}]`, "", upgraded, ""},
		{"1.0 is 1", `[{"weight":1.0,"name":"LeastRequestedPriority"},` + spread + `]`, "", upgraded, ""},
		{"order counts", `[` + spread + `,` + least + `]`, "", "", "lacks BalancedResourceAllocation, Zone"},
		{"changed weight", `[{"name":"LeastRequestedPriority","weight":7}]`, "", "", `"weight":7} for {`},
		{"empty", `[]`, "", "", "customised"},
		{"null", `null`, "", "", ""},
		{"unknown name", `[{"name":"EqualPriorty","weight":1}]`, "", "", "did you mean EqualPriority?"},
		{"null override", `[` + least + `,` + spread + `]`, "null", upgraded, ""},
		{"empty override", upgraded, "[]", "[]", "differs from the default"},
		{"rules", `null`, `[` + least + `]`, `[` + least + `]`, "differs"},
		{"a policy", `[]`, `{"priorities":[` + least + `]}`, `[` + least + `]`, "differs"},
		{"YAML names", `[]`, "- SelectorSpreadPriority\n", `[` + spread + `]`, "differs"},
		{"comma names", `[]`, "LeastRequestedPriority, BalancedResourceAllocation,SelectorSpreadPriority,Zone",
			upgraded[:len(upgraded)-1] +
				`,{"name":"Zone","weight":2,"argument":{"serviceAntiAffinity":{"label":"zone"}}}]`, ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			req := Request{Policy: text(`{"apiVersion":"v1","priorities":` + c.list + `}`), To: "3.1"}
			if c.override != "" {
				req.Priorities = text(c.override)
			}
			got, problems := Upgrade(req)
			wantSaid(t, problems, c.warning)
			if c.want == "" && got.Data == nil {
				return
			}
			want := `{"apiVersion":"v1","kind":"Policy","priorities":` + c.want + `}`
			if !reflect.DeepEqual(decoded(t, got.Data), decoded(t, []byte(want))) {
				t.Errorf("got %s, want %s", got.Data, want)
			}
		})
	}
}

func TestALaterDefaultIsNotDowngraded(t *testing.T) {
	got, problems := Upgrade(Request{Policy: Text{Data: encode(releases(t)["3.11"], "")}, To: "3.7"})
	wantSaid(t, problems, "adds CheckVolumeBinding")
	if got.Data != nil {
		t.Errorf("rewritten as %s", got.Data)
	}
}

func TestUpgradeKeepsOtherKeysAndHidesPrivateOnes(t *testing.T) {
	for _, policy := range []string{
		`{"apiVersion":"v1","z":[12345678901234567890123,1e400,"é<&>\ud83d\udd11"],` +
			`"extenders":[{"KeyData":"c2VjcmV0"}]}`,
		"apiVersion: v1\nz: [12345678901234567890123, 1e400, é<&>🔑]\nextenders: [{KeyData: c2VjcmV0}]",
	} {
		got, _ := Upgrade(Request{Policy: text(policy), Predicates: text("HostName"), To: "3.11"})
		for _, want := range []string{" 12345678901234567890123,", " 1e400,", `"é<&>🔑"`, `"c2VjcmV0"`} {
			if !strings.Contains(string(got.Data), want) {
				t.Errorf("%s is missing from %s", want, got.Data)
			}
		}
		if !strings.Contains(got.Diff, "(secret)") || strings.Contains(got.Diff, "c2VjcmV0") {
			t.Errorf("the diff is %s", got.Diff)
		}
	}
}

func TestUpgradeRefusesBadInput(t *testing.T) {
	good := text(`{"apiVersion":"v1"}`)
	policy := func(s string) Request { return Request{Policy: text(s), To: "3.11"} }
	override := func(s string) Request { return Request{Policy: good, Priorities: text(s), To: "3.11"} }
	for want, req := range map[string]Request{
		"name the release":      {Policy: good},
		`unknown release "1.6"`: {Policy: good, To: "1.6"},
		`--from: unknown`:       {Policy: good, From: "3", To: "3.1"},
		"cannot be downgraded":  {Policy: good, From: "3.10", To: "3.9"},
		"apiVersion is missing": policy(`{"predicates":[]}`),
		`apiVersion is "v2"`:    policy(`{"apiVersion":"v2"}`),
		`kind is "Pod"`:         policy(`{"apiVersion":"v1","kind":"Pod"}`),
		"SCHEDULER_CONFIG":      policy(`kind: KubeSchedulerConfiguration`),
		"is empty":              policy(""),
		"JSON at line 2":        policy("{\"apiVersion\":\"v1\",\n}"),
		"after top-level value": policy(`{"apiVersion":"v1"}{}`),
		"several YAML":          policy("a: b\n---\nc: d"),
		"not a scheduler":       policy(`[]`),
		"not UTF-8":             policy("{\"apiVersion\":\"v1\",\"a\":\"\xe9\"}"),
		"1 MiB":                 policy(strings.Repeat(" ", 1<<20+1)),
		"nested more":           policy(strings.Repeat("[", 99) + strings.Repeat("]", 99)),
		"must be a list":        policy(`{"apiVersion":"v1","predicates":{}}`),
		"predicates[0] must":    policy(`{"apiVersion":"v1","predicates":[1]}`),
		"holds no priorities":   override(`{"predicates":[]}`),
		"no rule is called":     override(`some words`),
		"needs a weight":        override(`[{"name":"EqualPriority"}]`),
		"more than 1000":        override(strings.Repeat("Zone,", 1001)),
	} {
		got, problems := Upgrade(req)
		wantSaid(t, problems, want)
		if got.Data != nil || problems.Err() == nil {
			t.Errorf("%s: not refused", want)
		}
	}
}

func FuzzUpgrade(f *testing.F) {
	for _, sample := range samples(f) {
		f.Add(sample.Data, []byte("Zone, EqualPriority"))
		f.Add(sample.Data, []byte("null"))
	}
	f.Fuzz(func(t *testing.T, policy, override []byte) {
		req := Request{Policy: Text{Data: policy}, Priorities: Text{Data: override}, To: "3.11"}
		first, _ := Upgrade(req)
		req.Policy.Data = first.Data
		if first.Data == nil {
			return
		}
		if again, problems := Upgrade(req); again.Data != nil || problems.Err() != nil {
			t.Errorf("a second upgrade of %s gave %s\n%s", first.Data, again.Data, said(problems))
		}
	})
}
