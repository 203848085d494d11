// Package action is how components hand work to the converge loop. An action can describe itself, so `plan` prints
// the same list that `boot` performs. The package itself touches nothing.
package action

import (
	"context"

	"nodeagent/internal/plan/step"
)

// Describe says what an action would change, or returns "" if it would change nothing. It must not change anything.
type Describe func(context.Context) (string, error)

// Func performs an action.
type Func func(context.Context) error

// Action is one piece of work. By default it belongs to the step "services" and needs a running machine.
type Action struct {
	// Step is the value of --only that the action belongs to.
	Step step.Step
	// FilesOnly is true if the action also runs under --root, where no machine is running.
	FilesOnly bool

	describe Describe
	do       Func
	// always is true if do checks for itself whether there is anything to do.
	always bool
}

// If returns an action that is performed only when describe names a change.
func If(describe Describe, do Func) Action {
	return Action{Step: step.Services, describe: describe, do: do}
}

// Change returns an action that is known to be needed.
func Change(what string, do Func) Action { return If(When(true, what), do) }

// Ensure returns an action that is safe to repeat and is always performed. Only `plan` calls describe.
func Ensure(describe Describe, do Func) Action {
	return Action{Step: step.Services, describe: describe, do: do, always: true}
}

// Quiet returns an action that `plan` does not list, because it only waits, checks, or updates the agent's own records.
func Quiet(do Func) Action { return Ensure(When(false, ""), do) }

// When describes a change if needed is true.
func When(needed bool, what string) Describe {
	return func(context.Context) (string, error) {
		if !needed {
			return "", nil
		}
		return what, nil
	}
}

// In returns the action as part of another step.
func (a Action) In(s step.Step) Action {
	a.Step = s
	return a
}

// EvenUnderRoot returns the action, marked as one that needs no running machine.
func (a Action) EvenUnderRoot() Action {
	a.FilesOnly = true
	return a
}

// Describe says what the action would change now, or returns "".
func (a Action) Describe(ctx context.Context) (string, error) { return a.describe(ctx) }

// Perform does the action if it is needed, and reports whether it was.
func (a Action) Perform(ctx context.Context) (performed bool, err error) {
	if !a.always {
		if what, err := a.describe(ctx); what == "" || err != nil {
			return false, err
		}
	}
	return true, a.do(ctx)
}

// PerformAll performs actions in order on a running machine, and stops at the first error.
func PerformAll(ctx context.Context, actions []Action) error {
	for _, a := range actions {
		if _, err := a.Perform(ctx); err != nil {
			return err
		}
	}
	return nil
}
