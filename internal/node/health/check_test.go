package health

import (
	"testing"
	"time"
)

func TestOnlyTheRunningKubeletCounts(t *testing.T) {
	start := time.Unix(1000, 5e8)
	at := func(seconds float64) time.Time { return start.Add(time.Duration(seconds * float64(time.Second))) }
	for name, c := range map[string]struct {
		heartbeat, renewed, now time.Time
		want                    bool
	}{
		"a Ready left over":                 {at(-60), at(-5), at(20), false},
		"a report but an old Lease":         {at(1), at(-5), at(2), false},
		"renewed and reported":              {at(0.5), at(1), at(1), true},
		"renewed, and yet to report":        {at(-60), at(1), at(2), false},
		"renewed, with nothing to report":   {at(-60), at(1), at(4), true},
		"a Lease that has lapsed":           {at(1), at(10), at(100), false},
		"a new Node, before its Lease":      {at(-0.5), time.Time{}, at(1), true},
		"an old Node that has lost its own": {at(-60), time.Time{}, at(10), false},
	} {
		if got := isCurrent(start, c.heartbeat, c.renewed, c.now); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
