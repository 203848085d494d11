package agent

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"nodeagent/internal/etcd"
	"nodeagent/internal/plan"
	"nodeagent/internal/policy"
	"nodeagent/internal/units"
)

// findEtcd picks a master's etcd from among the image's steps. Where none can be run, it stays the usual one.
func (r renderer) findEtcd(ctx context.Context, out *rendering) {
	usual := out.Host.Programs["etcd"]
	if usual == "" {
		return
	}
	var programs []policy.EtcdProgram
	steps, _ := r.root.List(plan.EtcdSteps, "3.*") // then a refusal says which is missing
	for i := range steps {
		steps[i] += "/etcd"
	}
	for _, program := range append(steps, usual) {
		if release := r.Etcd.Release(ctx, program); release.Minor != 0 {
			programs = append(programs, policy.EtcdProgram{Path: program, EtcdRelease: release})
		}
	}
	if len(programs) == 0 {
		return
	}
	e := out.Control.Etcd
	data := plan.Datastore{Data: out.Stored.Data, Self: e.Self, Members: e.Members}
	if !out.Stored.HasData { // it may have another cluster's, which is to be set aside
		data.Data = ""
	}
	out.data.Etcd = r.surveyEtcd(ctx, programs, data)
	out.data.Etcd.Hold = r.holdEtcd
	if chosen, _ := out.data.Etcd.Choose(); chosen.Path != "" { // the rules refuse if there is none
		out.Host.Programs["etcd"], out.Host.Builds[chosen.Path] = chosen.Path, r.builds.Of(r.root, chosen.Path)
		out.Host.EtcdBefore36 = chosen.Minor == 5 && out.data.Etcd.Goal().Minor > 5
	}
}

// surveyEtcd finds the version of the data, and what the members run.
func (r renderer) surveyEtcd(ctx context.Context, programs []policy.EtcdProgram, d plan.Datastore) policy.Etcd {
	e := policy.Etcd{Programs: programs}
	others := slices.DeleteFunc(slices.Clone(d.Members), func(name string) bool { return name == d.Self })
	if d.Data == "" || !r.root.Exists(d.Data+"/member") {
		for _, other := range r.Etcd.Versions(ctx, others) {
			if other.Cluster != 0 {
				e.Data, e.Members = max(e.Data, other.Cluster), append(e.Members, other.Release)
			}
		}
		return e
	}
	unit, _ := r.root.ReadFile(units.Path(plan.Etcd)) // a new VM has none
	for _, p := range programs {
		if bytes.Contains(unit, []byte(units.Exec("ExecStart", p.Path)+" ")) {
			e.InUse = p.Path
		}
	}
	own := r.Etcd.Versions(ctx, []string{plan.Loopback})[0]
	if own.Release.Minor == 0 {
		e.Data, _ = etcd.Store{Root: r.root, Data: d.Data}.Minor() // then the unit's own check has the last word
		return e
	}
	// While it replays its log it may tell of an earlier version.
	e.Data = max(own.Cluster, own.Release.Minor-1)
	if own.Cluster == 0 || e.Data >= e.Goal().Minor {
		return e
	}
	e.Members = []policy.EtcdRelease{own.Release}
	for _, other := range r.Etcd.Versions(ctx, others) {
		if other.Cluster != e.Data {
			e.Members = nil
			break
		}
		e.Members = append(e.Members, other.Release)
	}
	return e
}

// nextEtcd returns the step that a plan's etcd, which was chosen from some programs, can now make, or "".
func (a *Agent) nextEtcd(ctx context.Context, p *plan.Plan, chosen string, was policy.Etcd) string {
	i := slices.IndexFunc(was.Programs, func(program policy.EtcdProgram) bool { return program.Path == chosen })
	if i < 0 || was.Programs[i].Minor >= was.Goal().Minor {
		return ""
	}
	next, err := a.renderer().surveyEtcd(ctx, was.Programs, p.Datastore).Choose()
	if err != nil || next.Minor <= was.Programs[i].Minor {
		return ""
	}
	return next.String()
}

// migrate makes the steps that etcd can make at once. Each is a change of its own, with a backup and a trial.
func (j *job) migrate(ctx context.Context) error {
	for !j.target.Cause.GoesBack() {
		next := j.nextEtcd(ctx, j.target.Plan, j.rendered.Host.Programs["etcd"], j.rendered.data.Etcd)
		if next == "" {
			break
		}
		j.Log.Info("etcd moves on to " + next)
		j.request = policy.Request{Intent: policy.Refresh, Steps: j.request.Steps}
		j.choice = choice{}
		if err := j.converge(ctx); err != nil {
			return err
		}
	}
	return nil
}

// checkEtcdAgain follows a restore or a join, which bring data of a version that the plan did not go by.
func (j *job) checkEtcdAgain(ctx context.Context) error {
	e := j.renderer().surveyEtcd(ctx, j.rendered.data.Etcd.Programs, j.target.Plan.Datastore)
	if len(e.Programs) == 0 || e.Data == 0 || slices.Contains(e.Fit(), j.target.Plan.Unit(plan.Etcd).Program) {
		return nil
	}
	return errAgain
}

// CheckEtcd is what etcd's unit asks before it starts a program on its data, also when the agent does not run.
func CheckEtcd(ctx context.Context, program, data string) error {
	minor, err := etcd.Store{Data: data}.Minor()
	if err == nil && minor != 0 {
		var release policy.EtcdRelease
		release, err = etcd.ReleaseOf(ctx, program)
		if err == nil {
			err = policy.CheckEtcd(release, minor)
		}
	}
	if err != nil {
		return fmt.Errorf("etcd is not started: %w", err)
	}
	return nil
}
