package agent

import (
	"context"
	"slices"
	"strings"

	"nodeagent/internal/apply/addons"
	"nodeagent/internal/apply/hostfiles"
	"nodeagent/internal/apply/machine"
	"nodeagent/internal/plan"
	"nodeagent/internal/plan/step"
	"nodeagent/internal/state"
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
	Path   string         `json:"path"`
	Step   step.Step      `json:"step"`
	Change hostfiles.Kind `json:"change"`
	Mode   string         `json:"mode,omitempty"`
	Secret bool           `json:"secret"`
	Diff   string         `json:"diff"`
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
				out.WriteString(strings.TrimSpace(string(s)+": "+string(f.Change)+" "+f.Path+" "+f.Mode) + "\n" + f.Diff)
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

// Plan finds what a boot would do, and writes nothing.
func (a *Agent) Plan(ctx context.Context) (Preview, error) {
	p := Preview{Actions: []plan.Action{}, Files: []FileChange{}, Warnings: problem.List{}}
	snap, err := a.Gatherer().Await(ctx)
	if err != nil {
		return p, err
	}
	in, err := a.Check(ctx, snap)
	if err != nil {
		return p, err
	}
	st, err := a.peek()
	if err != nil {
		return p, err
	}
	m, d := &move{st: st, to: state.Generation{Snapshot: snap, Steps: a.Steps}}, in.desired
	if a.aim(m) {
		a.warn(m.rejected.String())
		if d, err = a.build(ctx, st, m.to); err != nil {
			return p, err
		}
	}
	a.warnOf(d.Problems)
	p.Warnings = append(p.Warnings, d.Problems...)
	return p, a.preview(ctx, st, d, &p)
}

func (a *Agent) preview(ctx context.Context, st *state.State, d *desired, p *Preview) error {
	work, err := a.surveyDisks(ctx, d)
	if err != nil {
		return err
	}
	for _, task := range slices.Concat(work.Prepare, work.Mount) {
		p.Actions = append(p.Actions, task.Action)
	}
	for _, r := range d.releases {
		if !r.Present(a.Root) {
			p.Actions = append(p.Actions, r.Action())
		}
	}
	changes, err := hostfiles.Compare(a.Root, st, d.steps, slices.Concat(work.Layout.Files(), d.plan.Files))
	if err != nil {
		return err
	}
	for _, c := range changes {
		p.Files = append(p.Files, FileChange{c.Path, c.Step, c.Kind, c.ModeText(), c.Secret(), c.Diff()})
	}
	if a.Root.Live() {
		err = a.previewUnits(ctx, st, d, changes, p)
	} else {
		p.Actions = append(p.Actions, onceBooted(d, changes)...)
	}
	p.Changed = len(p.Files)+len(p.Actions) > 0
	return err
}

func (a *Agent) previewUnits(ctx context.Context, st *state.State, d *desired, changes []hostfiles.Change, p *Preview) error {
	add := func(s step.Step, what string) { p.Actions = append(p.Actions, plan.Action{Step: s, What: what}) }
	names := d.node().Names()
	if d.steps.Has(step.Services) {
		actions, err := a.serviceActions(ctx, st, d, changes)
		if err != nil {
			return err
		}
		for _, what := range actions {
			add(step.Services, what)
		}
	}
	if d.Script.Text != "" {
		names = append(names, plan.Script)
	}
	restarts := slices.Concat(st.Pending, hostfiles.Affected(&d.plan, changes))
	states, err := a.Systemd.States(ctx, names...)
	for _, unit := range states {
		switch {
		case unit.Name == plan.Script && unit.Active == "inactive":
			add(step.Script, "run k8s-user-startup-script")
		case unit.Name == plan.Script:
		case unit.Stopped():
			add(step.Services, "start "+unit.Name)
		case slices.Contains(restarts, unit.Name):
			add(step.Services, "restart "+unit.Name)
		}
	}
	return err
}

// serviceActions says what the step services does beside starting units.
func (a *Agent) serviceActions(ctx context.Context, st *state.State, d *desired, changes []hostfiles.Change) ([]string, error) {
	var actions []string
	add := func(when bool, what string) {
		if when {
			actions = append(actions, what)
		}
	}
	if d.needsBackup(changes) {
		add(true, "back up etcd to "+d.backups().Dir)
	}
	add(d.Control.Etcd.Self != "" && !a.Root.Exists(d.stored.Log()), "found or join etcd with "+strings.Join(d.Control.Etcd.Members, ", "))
	archives, err := machine.NewImages(a.Root, d.containerdRoot())
	for _, archive := range archives {
		add(true, "import "+archive+" into containerd")
	}
	updated := slices.ContainsFunc(changes, func(c hostfiles.Change) bool { return c.Path == plan.Firewall && c.Kind == hostfiles.Update })
	add(updated || d.firewallMissing(ctx), "load the firewall rules in "+plan.Firewall)
	files, stamp := addons.List(a.Root)
	add(d.Master && stamp != st.Addons && files != nil, "apply "+strings.Join(files, ", "))
	for _, name := range st.Node.Names() {
		add(!slices.Contains(d.node().Names(), name), "stop "+name)
	}
	return actions, err
}

// onceBooted says what the changed files lead to on a running host. Under
// --root none of it happens, so with no change there is nothing to say.
func onceBooted(d *desired, changes []hostfiles.Change) []plan.Action {
	var actions []plan.Action
	add := func(s step.Step, when bool, what string) {
		if when && slices.ContainsFunc(changes, func(c hostfiles.Change) bool { return c.Step == s }) {
			actions = append(actions, plan.Action{Step: s, What: "on a running host, " + what})
		}
	}
	for _, v := range d.layout {
		add(step.Disks, true, "format "+v.Device+" if it is blank, and mount it at "+v.Dir)
	}
	add(step.Services, slices.ContainsFunc(changes, func(c hostfiles.Change) bool { return c.Path == plan.Firewall }), "load the firewall rules in "+plan.Firewall)
	for _, name := range hostfiles.Affected(&d.plan, changes) {
		add(step.Services, true, "start or restart "+name)
	}
	add(step.Script, d.Script.Text != "", "run k8s-user-startup-script")
	return actions
}
