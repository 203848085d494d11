package settings

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"nodeagent/internal/config/kubeenv"
	"nodeagent/internal/text/problem"
	"nodeagent/internal/text/tree"
	"nodeagent/internal/text/yamltext"
)

// Addable reports whether NAME+ may add to the setting. The encryption configuration is excluded,
// because the order of its keys matters.
func (row Row) Addable() bool {
	return slices.Contains([]Type{List, Document, Flags}, row.Type) && row.Name != EncryptionVariable
}

// takeAdditions sets a layer's NAME+ variables aside, to be added to NAME's final value.
func (r *resolver) takeAdditions(layer kubeenv.Vars) {
	for _, key := range slices.Sorted(maps.Keys(layer)) {
		name, adds := strings.CutSuffix(key, kubeenv.Adds)
		if !adds {
			continue
		}
		switch row, known := r.rows[name]; {
		case !known:
			r.Problems.Warnf(layer[key].Place, "ignored, since there is no such setting to add to%s",
				problem.Suggest(name, slices.Sorted(maps.Keys(r.rows))))
		case !row.Addable():
			r.Problems.Errorf(layer[key].Place,
				"this is one value, which cannot be added to; give it whole, as %s", name)
		default:
			r.additions[name] = append(r.additions[name], layer[key].Each()...)
		}
		delete(layer, key)
	}
}

// plain returns a variable without what has been added to it.
func (r *resolver) plain(name string) kubeenv.Var {
	if v := r.vars[name]; v.Parts != nil {
		return v.Parts[0]
	}
	return r.vars[name]
}

// combine applies a variable's additions to it. Call it whenever the variable or its additions change.
func (r *resolver) combine(name string) {
	if len(r.additions[name]) == 0 {
		return
	}
	whole := kubeenv.Var{Parts: append([]kubeenv.Var{r.plain(name)}, r.additions[name]...)}
	var texts []string
	for _, part := range whole.Each() {
		texts = append(texts, part.Flat())
	}
	separators := map[Type]string{List: ",", Flags: " ", Document: "\n---\n"}
	whole.Place, whole.Value = whole.Each()[0].Place, strings.Join(texts, separators[r.rows[name].Type])
	r.vars[name] = whole
}

// warnOfLoss warns about the items that are lost when a later layer replaces NAME.
func (r *resolver) warnOfLoss(name string, next kubeenv.Var) {
	row, old := r.rows[name], r.plain(name)
	if !row.Addable() || !old.Given() {
		return
	}
	kept, lost := map[string]bool{}, []string{}
	for _, part := range partsOf(row.Type, next) {
		kept[part] = true
	}
	for _, part := range partsOf(row.Type, old) {
		if !kept[part] {
			kept[part], lost = true, append(lost, part)
		}
	}
	what := strings.Join(lost, ", ")
	if row.Secret {
		what = "a secret part"
	}
	if len(lost) > 0 {
		r.Problems.Warnf(next.Place, "replaces the value from %s, and so loses %.300s; to add to it, write %s+",
			old.Source, what, name)
	}
}

// partsOf returns the names of a value's items, flags or keys. A malformed value has none, and is
// reported only if it is used.
func partsOf(t Type, v kubeenv.Var) (names []string) {
	switch t {
	case List:
		return v.Items()
	case Flags:
		flags, _ := flagsIn(v)
		for _, flag := range flags {
			names = append(names, "--"+flag.Name)
		}
		return names
	default:
		if mapping, ok := merged(v).(tree.Tree); ok {
			return leaves("", mapping)
		}
		return strings.Split(v.Flat(), "\n")
	}
}

func leaves(prefix string, t tree.Tree) (paths []string) {
	for _, key := range slices.Sorted(maps.Keys(t)) {
		if sub, ok := t[key].(tree.Tree); ok {
			paths = append(paths, leaves(fmt.Sprintf("%s%.80s.", prefix, key), sub)...)
		} else {
			paths = append(paths, prefix+key)
		}
	}
	return paths
}

// merged returns a document with its additions, or nil if they are not all mappings or all lists.
func merged(v kubeenv.Var) any {
	mapping, list := tree.Tree{}, []any(nil)
	for _, part := range v.Each() {
		roots, _, err := part.Document()
		if err != nil {
			return nil
		}
		for _, root := range roots {
			switch value := yamltext.Value(root).(type) {
			case tree.Tree:
				tree.Merge(mapping, value)
			case []any:
				list = append(list, value...)
			default:
				return nil
			}
		}
	}
	switch {
	case list == nil:
		return mapping
	case len(mapping) == 0:
		return list
	}
	return nil
}
