package cloudconfig

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"nodeagent/internal/config/kubeenv"
	"nodeagent/internal/text/problem"
	"nodeagent/internal/text/yamltext"
)

// Variable is a kube-env variable that Render reads.
type Variable struct {
	Name, Doc string
	Secret    bool
}

// source ties a variable to the key that it fills. Of two for one key, the
// first wins.
type source struct {
	name, section, key, doc string
}

// Variables returns every variable that Render reads, except CLOUD_CONFIG.
func Variables() []Variable {
	var all []Variable
	for _, s := range slices.Concat(openStack.sources, gce.sources) {
		all = append(all, Variable{s.name, s.doc, isSecret(s.key)})
	}
	return all
}

func isSecret(key string) bool {
	return strings.HasSuffix(key, "password") || strings.HasSuffix(key, "secret") || key == "token-body"
}

func fromVariables(f *format, vars kubeenv.Vars, problems *problem.List) *config {
	c := newConfig(f, problems)
	for _, s := range f.sources {
		v, id := vars[s.name], sectionID{name: s.section}
		values := c.read(v, s)
		if first, taken := c.sections[id][s.key]; !taken {
			c.set(v.Place, id, s.key, values)
		} else if values != nil && !slices.Equal(values, first.values) {
			problems.Warnf(v.Place, "is ignored, as it differs from %s; remove one of them", first.at.Name)
		}
	}
	return c
}

func (c *config) read(v kubeenv.Var, s source) []string {
	isList := c.keys[s.section][s.key].repeats
	switch {
	case v.Nested() || (!isList && v.Node != nil && v.Node.Kind == yaml.SequenceNode):
		c.problems.Errorf(v.Place, "YAML reads the value as a list or a mapping; put it in quotes")
	case isList:
		return strings.Fields(strings.Join(v.Items(), " "))
	case v.Node != nil && yamltext.IsNull(v.Node):
	case isSecret(s.key) && v.Value != "":
		if s.key != "token-body" && strings.HasSuffix(v.Value, "\n") {
			c.problems.Warnf(v.Place, "ends with a line break, which is kept; remove it unless it is part of the secret")
		}
		return []string{v.Value}
	case v.Given():
		return []string{v.Text()}
	}
	return nil
}
