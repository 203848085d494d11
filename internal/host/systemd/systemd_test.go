package systemd

import (
	"slices"
	"strings"
	"testing"
)

func TestPickError(t *testing.T) {
	const start, exit = "Starting etcd...", "etcd.service: Main process exited, code=exited, status=1/FAILURE"
	for name, c := range map[string]struct {
		journal []string
		want    string
	}{
		"fatal before error":  {[]string{start, "panic: no disk", "an error follows", exit}, "panic: no disk"},
		"error before others": {[]string{start, "E0102 cannot bind", "closing", exit}, "E0102 cannot bind"},
		"the binary's line":   {[]string{start, "bad flag", exit}, "bad flag"},
		"only systemd's":      {[]string{start, exit}, exit},
		"not an earlier run":  {[]string{start, "panic: old", exit, start, "bad flag", exit}, "bad flag"},
		"not the current run": {[]string{start, "bad flag", exit, start, "panic: new"}, "bad flag"},
		"a long line":         {[]string{strings.Repeat("x", 1001)}, strings.Repeat("x", 1000)},
		"nothing":             {[]string{""}, "it logged nothing"},
	} {
		slices.Reverse(c.journal)
		if got := pickError(c.journal); got != c.want {
			t.Errorf("%s: got %q", name, got)
		}
	}
}

func TestAUnitInTransitionIsNeitherRunningNorStopped(t *testing.T) {
	for state, want := range map[State][2]bool{
		{Active: "active"}:                 {true, false},
		{Active: "inactive"}:               {false, true},
		{Active: "failed"}:                 {false, true},
		{Active: "activating"}:             {false, false},
		{Active: "active", Queued: true}:   {false, false},
		{Active: "inactive", Queued: true}: {false, false},
	} {
		if got := [2]bool{state.Running(), state.Stopped()}; got != want {
			t.Errorf("%+v: got %v", state, got)
		}
	}
}
