package cluster

import (
	"testing"

	"nodeagent/internal/api"
)

func TestOnlyAnotherStatusIsATransition(t *testing.T) {
	for _, c := range []struct {
		was, now api.State
		want     bool
	}{
		{"", api.Starting, true},
		{api.Starting, api.Settled, true},
		{api.Settled, api.RolledBack, true},
		{api.RolledBack, api.Invalid, false},
		{api.Settled, api.Settled, false},
	} {
		_, got := conditionOf(api.Report{State: c.was}, api.Report{State: c.now})["lastTransitionTime"]
		if got != c.want {
			t.Errorf("from %q to %q: got %v", c.was, c.now, got)
		}
	}
}
