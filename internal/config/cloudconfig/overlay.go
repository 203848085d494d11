package cloudconfig

import (
	"errors"
	"iter"
	"maps"
	"slices"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"

	"nodeagent/internal/config/kubeenv"
	"nodeagent/internal/text/pattern"
	"nodeagent/internal/text/problem"
	"nodeagent/internal/text/yamltext"
)

// overlayReader merges CLOUD_CONFIG into a config.
type overlayReader struct {
	*config
	place func(line int) problem.Place
}

func (c *config) overlay(v kubeenv.Var) {
	for _, part := range v.Each() {
		c.overlayPart(part)
	}
}

func (c *config) overlayPart(v kubeenv.Var) {
	roots, place, err := v.Document()
	if bad, ok := errors.AsType[problem.List](err); ok {
		*c.problems = append(*c.problems, bad...)
	}
	r := overlayReader{c, place}
	const complaint = "the value must be a YAML mapping of sections to keys, as in LoadBalancer: {enabled: false}"
	for _, root := range roots {
		for header, body := range r.entries(root, complaint) {
			r.section(header, body)
		}
	}
}

func (r overlayReader) errorf(n *yaml.Node, format string, args ...any) {
	r.problems.Errorf(r.place(n.Line), format, args...)
}

// entries iterates over a mapping. It reports complaint for any other node except null.
func (r overlayReader) entries(n *yaml.Node, complaint string) iter.Seq2[*yaml.Node, *yaml.Node] {
	if n.Kind != yaml.MappingNode && !yamltext.IsNull(n) {
		r.errorf(n, "%s", complaint)
	}
	return yamltext.Entries(n)
}

func (r overlayReader) section(header, body *yaml.Node) {
	written, label, labelled := strings.Cut(header.Value, " ")
	name, known := spelling(r.format.Sections, written)
	switch {
	case !known:
		r.errorf(header, "the cloud controller that reads %s would ignore the section %s; it knows %s",
			r.format.Path, mention(written, body), strings.Join(slices.Sorted(maps.Keys(r.format.Sections)), ", "))
	case name != r.format.Labelled && labelled:
		r.errorf(header, "the cloud controller that reads %s would ignore a [%s] that has a name; remove the name",
			r.format.Path, name)
	case name != r.format.Labelled:
		r.fill(SectionID{Name: name}, body)
	case labelled:
		r.fillNamed(header, strings.Trim(label, ` "`), body)
	default:
		for label, keys := range r.entries(body, name+" must be a mapping of names to keys") {
			r.fillNamed(label, label.Value, keys)
		}
	}
}

func (r overlayReader) fillNamed(at *yaml.Node, label string, body *yaml.Node) {
	if label == "" || strings.ContainsFunc(label, unicode.IsControl) || body.Kind != yaml.MappingNode {
		r.errorf(at,
			"each %s needs a name on one line, and then its keys, as in %[1]s: {NAME: {KEY: VALUE}}", r.format.Labelled)
		return
	}
	r.fill(SectionID{r.format.Labelled, label}, body)
}

func (r overlayReader) fill(id SectionID, body *yaml.Node) {
	keys := r.format.Sections[id.Name]
	for written, value := range r.entries(body, id.Name+" must be a mapping of keys to values") {
		if key, known := spelling(keys, written.Value); known {
			r.set(r.place(written.Line), id, key, r.values(key, keys[key], value))
		} else {
			r.errorf(written, "the cloud controller that reads %s would drop or refuse the key %s in [%s]%s",
				r.format.Path, mention(written.Value, value), id.Name, advice(written.Value, keys))
		}
	}
}

func (r overlayReader) values(key string, k Kind, n *yaml.Node) []string {
	items := []*yaml.Node{n}
	if k.Repeats && n.Kind == yaml.SequenceNode {
		items = n.Content
	}
	var values []string
	for _, item := range items {
		switch {
		case !yamltext.IsText(item):
			r.errorf(item,
				"%s takes plain text, but YAML reads a list, a mapping or a tag; put the value in quotes", key)
		case !yamltext.IsNull(item) && item.Value != "":
			values = append(values, item.Value)
		}
	}
	return values
}

// spelling finds a name in any letter case, as gcfg does.
func spelling[V any](known map[string]V, written string) (string, bool) {
	for name := range known {
		if strings.EqualFold(name, written) {
			return name, true
		}
	}
	return "", false
}

var plainName = pattern.Lazy(`^[A-Za-z][\w-]{0,63}$`)

// mention returns how an error message refers to a key. It hides a key that may be part of a secret: a line of INI, or
// the text after a comma in an unquoted password.
func mention(key string, value *yaml.Node) string {
	if !plainName().MatchString(key) || yamltext.IsNull(value) {
		return "on this line"
	}
	return key
}

func advice(written string, keys Keys) string {
	known := slices.Sorted(maps.Keys(keys))
	guesses := []string{strings.Replace(written, "project", "tenant", 1), strings.ReplaceAll(written, "-", "")}
	for _, guess := range guesses {
		if hint := problem.Suggest(guess, known); hint != "" {
			return hint
		}
	}
	return "; remove it"
}
