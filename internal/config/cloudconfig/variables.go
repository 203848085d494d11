package cloudconfig

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"nodeagent/internal/config/kubeenv"
	"nodeagent/internal/text/problem"
	"nodeagent/internal/text/yamltext"
)

// Variable maps a kube-env variable to a key. If two variables map to one key, the first wins.
type Variable struct {
	Name, Section, Key, Doc string
	// DefaultKey is a key in the same section whose value is the default.
	DefaultKey string
	// Secret is never shown, and never trimmed.
	Secret bool
	// Multiline says that a line break at the end of a secret is no mistake.
	Multiline bool
	// List is set by Variables, for a key that repeats.
	List bool
}

// Variables returns every variable that Render reads, except CLOUD_CONFIG.
func (all Formats) Variables() []Variable {
	var variables []Variable
	for _, f := range all.loginsFirst() {
		for _, v := range f.Variables {
			v.List = f.Sections[v.Section][v.Key].Repeats
			variables = append(variables, v)
		}
	}
	return variables
}

func fromVariables(f *Format, vars kubeenv.Vars, problems *problem.List) *config {
	c := newConfig(f, problems)
	for _, variable := range f.Variables {
		v, id := vars[variable.Name], SectionID{Name: variable.Section}
		values := c.read(v, variable)
		if first, taken := c.sections[id][variable.Key]; !taken {
			c.set(v.Place, id, variable.Key, values)
		} else if values != nil && !slices.Equal(values, first.values) {
			problems.Warnf(v.Place, "is ignored, as it differs from %s; remove one of them", first.at.Name)
		}
	}
	for _, variable := range f.Variables {
		id := SectionID{Name: variable.Section}
		if fallback, ok := c.sections[id][variable.DefaultKey]; ok && !c.sections[id].Has(variable.Key) {
			c.set(fallback.at, id, variable.Key, fallback.values)
		}
	}
	return c
}

func (c *config) read(v kubeenv.Var, variable Variable) []string {
	isList := c.format.Sections[variable.Section][variable.Key].Repeats
	switch {
	case v.Nested() || (!isList && v.Node != nil && v.Node.Kind == yaml.SequenceNode):
		c.problems.Errorf(v.Place, "YAML reads the value as a list or a mapping; put it in quotes")
	case isList:
		return strings.Fields(strings.Join(v.Items(), " "))
	case v.Node != nil && yamltext.IsNull(v.Node):
	case variable.Secret && v.Value != "":
		if !variable.Multiline && strings.HasSuffix(v.Value, "\n") {
			c.problems.Warnf(v.Place,
				"ends with a line break, which is kept; remove it unless it is part of the secret")
		}
		return []string{v.Value}
	case v.Given():
		return []string{v.Text()}
	}
	return nil
}
