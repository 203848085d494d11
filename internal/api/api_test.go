package api

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

func TestParseLimit(t *testing.T) {
	for text, want := range map[string]Limit{"1": "1", "007": "7", "500": "500", "10 %": "10%", "100%": "100%"} {
		if got, err := ParseLimit(text); got != want || err != nil {
			t.Errorf("%q: got %q, %v; want %s", text, got, err, want)
		}
	}
	const zero, malformed = "no node could ever change", "not a count or a percentage"
	for text, want := range map[string]string{
		"0": zero, "0%": zero, "": malformed, "-1": malformed, "101%": malformed, "1.5": malformed,
	} {
		if _, err := ParseLimit(text); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

func TestALimitRoundsDownToAtLeastOne(t *testing.T) {
	for limit, want := range map[Limit]int{"7": 7, "1%": 1, "10%": 2, "100%": 25, "900%": 25, "": 1, "x": 1} {
		if got := limit.Of(25); got != want {
			t.Errorf("%q of 25: got %d, want %d", limit, got, want)
		}
	}
}

func TestParsePool(t *testing.T) {
	for name, valid := range map[string]bool{
		"web-1": true, strings.Repeat("a", 63): true, strings.Repeat("a", 64): false,
		"masters": false, "": false, "Web": false, "web.unproven": false,
	} {
		if got, err := ParsePool(name); (err == nil) != valid || (valid && got != name) {
			t.Errorf("%q: got %q, %v", name, got, err)
		}
	}
}

func TestPausesOfAllPoolsAndOfOne(t *testing.T) {
	c := Controls{"retry.a": "r1"}
	for _, step := range []struct {
		do         func(string)
		pool, want string
	}{
		{c.Pause, "a", "true false"}, {c.Resume, "b", "true false"}, {c.Pause, "", "true true"},
		{c.Resume, "a", "false true"}, {c.Pause, "", "true true"}, {c.Pause, "b", "true true"},
		{c.Resume, "", "false false"}, {c.Pause, "a", "true false"}, {c.Resume, "a", "false false"},
	} {
		step.do(step.pool)
		if got := fmt.Sprint(c.Paused("a"), c.Paused("b")); got != step.want {
			t.Fatalf("%v: got %s, want %s", c, got, step.want)
		}
	}
	if got := fmt.Sprint(c); got != "map[retry.a:r1]" {
		t.Errorf("after all pools are resumed, the controls are %s", got)
	}
}

func TestARetryReachesOnlyItsPool(t *testing.T) {
	for pool, want := range map[string]string{"a": "true false", "": "true true"} {
		c := Controls{}
		c.Retry(pool)
		a, b := c.Retried("a"), c.Retried("b")
		c.Retry(pool)
		if got := fmt.Sprint(c.Retried("a") != a, c.Retried("b") != b); got != want {
			t.Errorf("retry %q: got %s, want %s", pool, got, want)
		}
	}
}

func TestWellAndTrouble(t *testing.T) {
	for _, c := range []struct {
		report  Report
		well    bool
		trouble string
	}{
		{Report{State: Settled}, true, ""},
		{Report{State: Settled, Leaving: true}, false, ""},
		{Report{State: Settled, Fault: "no DNS"}, false, "no DNS"},
		{Report{State: Waiting, Fault: "no DNS"}, false, "no DNS"},
		{Report{State: Changing, Fault: "no DNS"}, false, ""},
		{Report{State: Starting}, false, ""},
		{Report{State: RolledBack, Error: "crashes"}, false, "crashes"},
		{Report{State: Failed}, false, "Failed"},
	} {
		if r := c.report; r.Well() != c.well || r.Trouble() != c.trouble {
			t.Errorf("%+v: got %v, %q", r, r.Well(), r.Trouble())
		}
	}
}

func TestAReportAsTextAndAsJSON(t *testing.T) {
	r := Report{
		Agent: "v1", Image: "ami", Kernel: "6.1", Pool: "web", Running: Document{ID: "d0"}, Wants: "d1", State: Failed,
		Interruption: "spot", Error: "failed: no DNS", Fault: "no DNS", Slot: "d1-5",
	}
	const text = "runs document d0, wants d1; pool web; nodeagent v1, image ami, kernel 6.1; spot; failed: no DNS"
	if r.Text() != text {
		t.Errorf("got %s", r.Text())
	}
	// Other releases read these names.
	const want = `{"agent":"v1","image":"ami","kernel":"6.1","pool":"web","running":{"id":"d0"},"wants":"d1",` +
		`"state":"Failed","error":"failed: no DNS","fault":"no DNS","notice":"spot","turn":"d1-5"}`
	if got, err := json.Marshal(r); string(got) != want {
		t.Errorf("got %s, %v", got, err)
	}
}
