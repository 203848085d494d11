package scheduler

import (
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"nodeagent/internal/text/tree"
	"nodeagent/internal/text/yamltext"
	"nodeagent/test/golden"
)

// samples returns the sample policies and the newest default, by name.
func samples(t testing.TB) map[string]Text {
	all := map[string]Text{"default": text(string(encode(releases(t)["3.11"], "")))}
	paths, _ := filepath.Glob("testdata/policies/*")
	for _, path := range paths {
		all[strings.TrimSuffix(filepath.Base(path), filepath.Ext(path))] = file(t, path)
	}
	return all
}

func TestConversions(t *testing.T) {
	for name, policy := range samples(t) {
		config, problems := Convert(policy, false)
		var out []byte
		for line := range strings.Lines(said(problems)) {
			out = append(out, "# "+line...)
		}
		golden.Check(t, "testdata/converted/"+name+".yaml", append(out, yamltext.Marshal(config)...))
	}
}

func TestStrictRefusesOnlyLosses(t *testing.T) {
	for policy, want := range map[string]string{
		`{predicates: [{name: GeneralPredicates}], priorities: [{name: MostRequestedPriority, weight: 1}]}`: "",
		`{priorities: [], alwaysCheckAllPredicates: false}`:                                                 "",

		`predicates: []`: "every default filter stays on",
		`predicates: [{name: MaxEBSVolumeCount}]`:                        "MaxEBSVolumeCount is approximated",
		`predicates: [{name: Hostname}]`:                                 "taken to mean HostName",
		`priorities: [{name: NodePreferAvoidPodsPriority, weight: 1}]`:   "PreferNoSchedule",
		`{kind: Policy, priorites: []}`:                                  "did you mean priorities?",
		`extenders: [{urlPrefix: "http://127.0.0.1:1", apiVersion: v1}]`: `extenders[0]."apiVersion" is dropped`,
	} {
		config, problems := Convert(text(policy), true)
		if (config == nil) != (want != "") || !strings.Contains(problems.Error(), want) {
			t.Errorf("%s under strict gave %s", policy, said(problems))
		}
		if config, problems := Convert(text(policy), false); config == nil {
			t.Errorf("%s gave %s", policy, said(problems))
		}
	}
}

func TestConvertRefusesBadInput(t *testing.T) {
	argument := func(s string) string { return "priorities: [{name: A, weight: 1, argument: {" + s + "}}]" }
	const heavy = "{name: NodeAffinityPriority, weight: 2147483647}"
	const managed = "{urlPrefix: u, managedResources: [{name: a.b/c}]}"
	for policy, want := range map[string]string{
		`{}`:                                     "not a scheduler Policy",
		`predicates: [{name: PodFitsResource}]`:  "did you mean PodFitsResources?",
		`priorities: [{name: EqualPriority}]`:    "weight must be a whole number from 1",
		`hardPodAffinitySymmetricWeight: 101`:    "from 0 to 100",
		`hardPodAffinitySymmetricWeight: 1.5`:    "whole number",
		`extenders: {}`:                          "must be a list",
		`extenders: [{filterVerb: f}]`:           "urlPrefix is missing",
		`extenders: [{prioritizeVerb: p}]`:       "weight must be 1 or more",
		`extenders: [{httpTimeout: soon}]`:       "nanoseconds",
		`extenders: [{tlsConfig: {keyData: .}}]`: "must be base64",

		`extenders: [{bindVerb: b}, {bindVerb: b}]`:             "only one extender may bind",
		`extenders: [{managedResources: [{name: cpu}]}]`:        "extended resource",
		`extenders: [{tlsConfig: {insecure: true, caFile: a}}]`: "beside a CA",
		"extenders: [" + managed + "," + managed + "]":          "managed once",
		"priorities: [" + heavy + "," + heavy + "]":             "add up to more",

		argument("other: {}"):                                                            "just one of",
		argument("labelPreference: {label: a b}"):                                        "must name a label",
		argument("requestedToCapacityRatioArguments: {}"):                                "at least one point",
		argument("requestedToCapacityRatioArguments: {shape: [{score: 11}]}"):            "from 0 to 10",
		argument("requestedToCapacityRatioArguments: {shape: [{score: 1}, {score: 2}]}"): "greater than",
	} {
		config, problems := Convert(text(policy), false)
		if config != nil || !strings.Contains(problems.Error(), want) {
			t.Errorf("%s gave %s", policy, said(problems))
		}
	}
}

func TestForMaster(t *testing.T) {
	if config, problems := ForMaster(Text{}, Text{}, Text{}); config != nil || problems != nil {
		t.Errorf("nothing gave %v, %v", config, problems)
	}
	want, _ := Convert(samples(t)["default"], false)
	got, problems := ForMaster(Text{Data: encode(releases(t)["1.1"], "")}, Text{}, Text{})
	if !reflect.DeepEqual(got, want) {
		t.Errorf("an old default gave %v\n%s", got, said(problems))
	}
	for _, policy := range []Text{{}, samples(t)["default"], samples(t)["region-zone-2015"]} {
		config, problems := ForMaster(policy, Text{}, text("MostRequestedPriority"))
		written := string(yamltext.Marshal(config))
		if !strings.Contains(written, "MostAllocated") || strings.Contains(written, "System") {
			t.Errorf("the override gave %s\n%s", written, said(problems))
		}
	}
	override := text(`[{"name":"Nonsense"}]`)
	override.At.Name = "SCHEDULER_PREDICATES"
	config, problems := ForMaster(Text{}, override, Text{})
	wantSaid(t, problems, "error: in: SCHEDULER_PREDICATES: predicates: Nonsense is not a known rule")
	if config != nil {
		t.Errorf("a bad override gave %v", config)
	}
}

func checkPlain(t *testing.T, value any) {
	switch v := value.(type) {
	case tree.Tree:
		for _, item := range v {
			checkPlain(t, item)
		}
	case []any:
		for _, item := range v {
			checkPlain(t, item)
		}
	case string, int64, bool:
	default:
		t.Errorf("the tree holds a %T", v)
	}
}

func FuzzForMaster(f *testing.F) {
	for _, sample := range samples(f) {
		f.Add(sample.Data, []byte("null"))
		f.Add(sample.Data, []byte("[Region, {name: HostName}]"))
	}
	f.Fuzz(func(t *testing.T, policy, override []byte) {
		config, problems := ForMaster(text(string(policy)), Text{Data: override}, Text{})
		if (config == nil) != (problems.Err() != nil) {
			t.Fatalf("got %v with %s", config, said(problems))
		}
		if config != nil {
			checkPlain(t, config)
			checkBlindSpots(t, config)
		}
	})
}
