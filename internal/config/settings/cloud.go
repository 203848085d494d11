package settings

import (
	"slices"

	"nodeagent/internal/config/kubeenv"
	"nodeagent/internal/config/scheduler"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/metadata/clouds"
	"nodeagent/internal/text/problem"
	"nodeagent/internal/text/yamltext"
)

// originPolicy is where OpenShift kept its scheduler's policy.
const originPolicy = "/etc/origin/master/scheduler.json"

// later is the kind of a variable that is not parsed by its own row, but by a later rule that reads several.
func later(t Type) kind { return custom(t, func(kubeenv.Var) error { return nil }) }

func (r *resolver) cloudRows() []Row {
	var rows []Row
	for _, v := range clouds.ConfigFormats().Variables() {
		if v.Name == "NODE_INSTANCE_PREFIX" { // it has a row already
			continue
		}
		row := Row{Name: v.Name, Role: Masters, Secret: v.Secret, Doc: v.Doc, kind: later(Text)}
		if v.List {
			row.kind = later(List)
		}
		rows = append(rows, row)
	}
	return append(rows, Row{Name: "CLOUD_CONFIG", Role: Masters, Secret: true, kind: later(Document),
		Doc: "Any other settings for the cloud provider's configuration file, as a mapping of sections to keys."})
}

func (r *resolver) finishCloudConfig() {
	vars := kubeenv.Vars{}
	for _, row := range append(r.cloudRows(), r.rows["NODE_INSTANCE_PREFIX"]) {
		v := r.vars[row.Name]
		switch {
		case r.pending[row.Name] && !v.Given() && row.Type == Document:
			return // anything may be in it
		case r.pending[row.Name] && !v.Given():
			v = kubeenv.Var{Place: r.at(row.Name + FileSuffix), Value: "yet to be read"}
		}
		vars[row.Name] = v
	}
	formats := clouds.ConfigFormats()
	if r.Cloud == "" && !slices.ContainsFunc(formats.Logins(), r.given) && r.given("CLOUD_CONFIG") {
		r.Problems.Warnf(r.at("CLOUD_CONFIG"), "not checked, as its keys depend on the cloud; give --cloud")
		return
	}
	var problems problem.List
	r.Control.CloudFiles, problems = formats.Render(r.traits.Config, vars, r.cloudDefaults())
	r.Problems = append(r.Problems, problems...)
	r.checkController()
}

func (r *resolver) finishScheduler() {
	text := func(name string) scheduler.Text {
		switch v := r.vars[name]; {
		case !v.Given():
			return scheduler.Text{}
		case v.Parts != nil && merged(v) != nil:
			return scheduler.Text{At: v.Place, Data: yamltext.Marshal(merged(v))}
		case v.Parts != nil:
			r.Problems.Errorf(v.Parts[len(v.Parts)-1].Place, "this and %s must both be mappings, or both lists", name)
			return scheduler.Text{}
		case v.Nested():
			return scheduler.Text{At: v.Place, Data: yamltext.Marshal(yamltext.Value(v.Node))}
		default:
			return scheduler.Text{At: v.Place, Data: []byte(v.Value)}
		}
	}
	policy := text("SCHEDULER_POLICY")
	if !r.given("SCHEDULER_POLICY") {
		if data, ok := r.item(cloud.Item{Kind: cloud.File, Name: originPolicy}, false); ok {
			policy = scheduler.Text{At: problem.Place{Source: originPolicy}, Data: data}
		}
	}
	var problems problem.List
	r.Control.Policy, problems = scheduler.ForMaster(policy, text("SCHEDULER_PREDICATES"), text("SCHEDULER_PRIORITIES"))
	r.Problems = append(r.Problems, problems...)
}
