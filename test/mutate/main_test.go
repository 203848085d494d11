package main

import (
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestOnlyUntestedBehaviourSurvives(t *testing.T) {
	mutants, err := target{dir: "testdata/sample"}.test(regexp.MustCompile(""))
	if err != nil {
		t.Fatal(err)
	}
	got := map[string]outcome{}
	for _, m := range mutants {
		got[m.key()] = m.outcome
	}
	want := map[string]outcome{
		"Tested: swap min and max in `min(a+b, limit)`": failed,
		"Tested: - for + in `a+b`":                      failed,
		"Weak: negate `n > 3 || force`":                 failed,
		"Weak: && for || in `n > 3 || force`":           failed,
		"Weak: drop term `n > 3`":                       failed,
		"Weak: drop term `force`":                       survived,
		"Weak: >= for > in `n > 3`":                     survived,
	}
	if !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestJudge(t *testing.T) {
	caught := slices.Repeat([]mutant{{outcome: failed}}, 9)
	for name, c := range map[string]struct {
		others []mutant
		want   string
	}{
		"exactly 90%":             {[]mutant{{}}, "<nil>"},
		"fewer":                   {[]mutant{{}, {}}, "fewer than 90%"},
		"a critical survivor":     {[]mutant{{critical: true}}, "a critical mutant survived"},
		"an equivalent survivor":  {[]mutant{{critical: true, equivalent: "why"}}, "<nil>"},
		"equivalents still count": {[]mutant{{}, {equivalent: "why"}}, "fewer than 90%"},
		"a wrong equivalent":      {[]mutant{{equivalent: "why", outcome: failed}}, "the tests catch it"},
	} {
		if err := judge(io.Discard, slices.Concat(caught, c.others)); !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%s: got %v, want %s", name, err, c.want)
		}
	}
}

func TestARenamedCriticalFunctionIsAnError(t *testing.T) {
	if err := (target{critical: []string{"old"}}).classify([]mutant{{function: "new"}}); err == nil {
		t.Error("got no error")
	}
}
