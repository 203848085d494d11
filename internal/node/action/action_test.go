package action_test

import (
	"context"
	"errors"
	"testing"

	"nodeagent/internal/node/action"
)

func TestWhatIsListedAndWhatIsPerformed(t *testing.T) {
	var ran bool
	do := func(context.Context) error { ran = true; return nil }
	for name, c := range map[string]struct {
		action    action.Action
		listed    string
		performed bool
	}{
		"needed":             {action.If(action.When(true, "start"), do), "start", true},
		"not needed":         {action.If(action.When(false, "start"), do), "", false},
		"known to be needed": {action.Change("stop", do), "stop", true},
		"safe to repeat":     {action.Ensure(action.When(false, "label"), do), "", true},
		"a wait":             {action.Quiet(do), "", true},
	} {
		ran = false
		if listed, _ := c.action.Describe(t.Context()); listed != c.listed || ran {
			t.Errorf("%s: described as %q; ran: %t", name, listed, ran)
		}
		if performed, _ := c.action.Perform(t.Context()); performed != c.performed || ran != c.performed {
			t.Errorf("%s: performed is %t; ran: %t", name, performed, ran)
		}
	}
}

func TestAFailedCheckStopsTheList(t *testing.T) {
	failure := errors.New("systemd does not answer")
	never := func(context.Context) error { return errors.New("this must not run") }
	err := action.PerformAll(t.Context(), []action.Action{
		action.If(func(context.Context) (string, error) { return "start", failure }, never), action.Quiet(never),
	})
	if !errors.Is(err, failure) {
		t.Errorf("got %v", err)
	}
}
