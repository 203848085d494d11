package agent

import (
	"context"
	"fmt"
	"strings"

	"nodeagent/internal/host/files"
	"nodeagent/internal/node/outcome"
	"nodeagent/internal/plan"
	"nodeagent/internal/plan/step"
	"nodeagent/internal/policy"
	"nodeagent/internal/text/problem"
)

// Preview is what a boot would do. Its JSON is what plan --json prints.
type Preview struct {
	Changed  bool          `json:"changed"`
	Actions  []plan.Action `json:"actions"`
	Files    []FileChange  `json:"files"`
	Warnings problem.List  `json:"warnings"`
}

// FileChange is one file that a boot would change.
type FileChange struct {
	Path   string     `json:"path"`
	Step   step.Step  `json:"step"`
	Change files.Kind `json:"change"`
	Mode   string     `json:"mode,omitempty"`
	Secret bool       `json:"secret"`
	Diff   string     `json:"diff"`
}

// Text returns the preview for a person.
func (p Preview) Text() string {
	if !p.Changed {
		return "No changes.\n"
	}
	var out strings.Builder
	for _, s := range step.All() {
		for _, f := range p.Files {
			if f.Step == s {
				heading := fmt.Sprintf("%s: %s %s %s", s, f.Change, f.Path, f.Mode)
				out.WriteString(strings.TrimSpace(heading) + "\n" + f.Diff)
			}
		}
		for _, action := range p.Actions {
			if action.Step == s {
				out.WriteString(string(s) + ": " + action.What + "\n")
			}
		}
	}
	return out.String()
}

// Plan finds what a boot would do, and writes nothing. Its outcome is the one
// that the boot would have if all went well, so that it refuses what the boot would.
// There is a preview if the outcome is Done, or Held, as the boot would still repair.
func (a *Agent) Plan(ctx context.Context) (*Preview, outcome.Outcome) {
	snap, err := a.Gatherer().Await(ctx)
	if err != nil {
		return nil, outcome.Of(err)
	}
	j := a.newJob(policy.Request{Intent: policy.Apply, Input: snap, Force: a.Force})
	p, err := j.preview(ctx)
	if err != nil {
		return nil, j.outcome(err)
	}
	return p, j.outcome(j.verdict(nil))
}

func (j *job) preview(ctx context.Context) (*Preview, error) {
	j.previewing = true
	if err := j.assess(ctx); err != nil {
		return nil, err
	}
	j.standIn(ctx)
	if err := j.decide(ctx); err != nil {
		return nil, err
	}
	j.warnOfInput()
	p := &Preview{Actions: []plan.Action{}, Files: []FileChange{}, Warnings: append(problem.List{}, j.warnings()...)}
	if j.rendered.Version.Guess && (j.state.Current != 0 || j.rendered.Stored.HasData) {
		p.Warnings.Warnf(j.rendered.Place("SERVER_BINARY_TAR_URL"),
			"its version shows only once it is downloaded, so boot may yet refuse it")
		j.warn(p.Warnings[len(p.Warnings)-1].String())
	}
	for _, c := range j.changes {
		p.Files = append(p.Files, FileChange{c.Path, c.Step, c.Kind, c.ModeText(), c.Secret(), c.Diff()})
	}

	var actions []action
	for _, stage := range j.preparations() {
		actions = append(actions, stage()...)
	}
	actions = append(actions, j.application()...)
	changing := j.changingSteps()
	if j.target.Steps.Has(step.Services) { // what follows the write goes by the state that it leaves
		*j.state = policy.Record(j.state, j.target, j.decision, nil, j.Clock.Now()).State
	}
	err := describe(ctx, actions, func(a action, what string) {
		if a.live && !j.Live { // none of it happens under --root, so with no change there is nothing to say
			if !changing.Has(a.step) {
				return
			}
			what = "on a running host, " + what
		}
		p.Actions = append(p.Actions, plan.Action{Step: a.step, What: what})
	})
	p.Changed = len(p.Files)+len(p.Actions) > 0
	return p, err
}

// changingSteps returns those whose files or programs change.
func (j *job) changingSteps() step.Set {
	var steps step.Set
	for _, c := range j.changes {
		steps = append(steps, c.Step)
	}
	if len(j.decision.Restarts) > len(j.state.Pending) {
		steps = append(steps, step.Services)
	}
	return steps
}
