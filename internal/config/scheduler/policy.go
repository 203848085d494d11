package scheduler

import (
	"encoding/json"
	"maps"
	"slices"

	"nodeagent/internal/text/problem"
	"nodeagent/internal/text/tree"
)

// The keys of a Policy's two lists of rules.
const (
	predicates = "predicates"
	priorities = "priorities"
)

var listKeys = []string{predicates, priorities}

// maxRules is far above any real list, and keeps messages about one short.
const maxRules = 1000

// policy is a Policy whose lists, if present, hold mappings with names.
type policy struct {
	fields tree.Tree
	isYAML bool
	at     problem.Place
	// listAt says where each list came from: an override has its own place.
	listAt map[string]problem.Place
}

func newPolicy(at problem.Place, fields tree.Tree) policy {
	return policy{fields: fields, at: at, listAt: map[string]problem.Place{predicates: at, priorities: at}}
}

func header() tree.Tree { return tree.Tree{"apiVersion": "v1", "kind": "Policy"} }

// readPolicy lets kind and apiVersion be absent, as they were until late 2015.
func readPolicy(text Text, problems *problem.List) policy {
	doc, err := parse(text.Data)
	fields, isMapping := doc.value.(tree.Tree)
	kind, version := fields["kind"], fields["apiVersion"]
	switch {
	case err != nil:
		problems.Errorf(text.At, "%v", err)
	case kind == "KubeSchedulerConfiguration":
		problems.Errorf(text.At,
			"its kind is KubeSchedulerConfiguration, not Policy; "+
				"it needs no upgrade or conversion, and belongs in SCHEDULER_CONFIG")
	case kind != nil && kind != "Policy":
		problems.Errorf(text.At, `kind is %.80s; it must be "Policy"`, encode(kind, ""))
	case version != nil && version != "v1" && version != "kubescheduler.config.k8s.io/v1":
		problems.Errorf(text.At, `apiVersion is %.80s; it must be "v1"`, encode(version, ""))
	case !isMapping || !slices.ContainsFunc(policyKeys, func(key string) bool { return fields[key] != nil }):
		problems.Errorf(text.At,
			"not a scheduler Policy, which is a mapping with apiVersion, kind, predicates and priorities")
	default:
		for _, key := range listKeys {
			checkList(text.At, key, fields[key], problems)
		}
	}
	p := newPolicy(text.At, fields)
	p.isYAML = doc.isYAML
	return p
}

var policyKeys = []string{
	"apiVersion", "kind", predicates, priorities, "extenders",
	"hardPodAffinitySymmetricWeight", "alwaysCheckAllPredicates",
}

func checkList(at problem.Place, key string, value any, problems *problem.List) {
	list, ok := value.([]any)
	switch {
	case value != nil && !ok:
		problems.Errorf(at, "%s must be a list of rules", key)
	case len(list) > maxRules:
		problems.Errorf(at, "%s has more than %d rules", key, maxRules)
	default:
		for i, rule := range list {
			if nameOf(rule) == "" {
				problems.Errorf(at, `%s[%d] must be a rule with a name, as in {"name": "..."}`, key, i)
			}
		}
	}
}

func nameOf(rule any) string {
	fields, _ := rule.(tree.Tree)
	return tree.Get[string](fields, "name")
}

// same is deep equality in which 1 and 1.0 are one number.
func same(a, b any) bool {
	switch x := a.(type) {
	case tree.Tree:
		y, ok := b.(tree.Tree)
		return ok && maps.EqualFunc(x, y, same)
	case []any:
		y, ok := b.([]any)
		return ok && slices.EqualFunc(x, y, same)
	}
	if x, ok := whole(a); ok {
		y, ok := whole(b)
		return ok && x == y
	}
	return a == b
}

// whole reads a whole number in any spelling that JSON allows.
func whole(value any) (int64, bool) {
	number, _ := value.(json.Number)
	if n, err := number.Int64(); err == nil {
		return n, true
	}
	f, err := number.Float64()
	return int64(f), err == nil && -1<<53 < f && f < 1<<53 && f == float64(int64(f))
}
