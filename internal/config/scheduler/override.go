package scheduler

import (
	"slices"
	"strings"
	"unicode"

	"nodeagent/internal/text/problem"
	"nodeagent/internal/text/tree"
)

// readOverride returns the list that replaces the policy's. It is nil if the
// text is absent or null; an empty list is an override like any other.
func readOverride(key string, text Text, problems *problem.List) []any {
	if text.Data == nil {
		return nil
	}
	doc, err := parse(text.Data)
	if err != nil {
		problems.Errorf(text.At, "%v", err)
		return nil
	}
	value := doc.value
	switch v := value.(type) {
	case tree.Tree:
		value = v[key]
		if value == nil {
			problems.Errorf(text.At, "holds no %s; give a list of rules, or a Policy that has that list", key)
		}
	case string:
		value = splitNames(v)
	}
	list, _ := value.([]any)
	for i, item := range list[:min(len(list), maxRules)] {
		list[i] = overrideRule(text.At, key, item, problems)
	}
	checkList(text.At, key, value, problems)
	return list
}

// splitNames gives an empty string, which is no list, if there is no name.
func splitNames(text string) any {
	var names []any
	for name := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
		names = append(names, name)
	}
	if names == nil {
		return ""
	}
	return names
}

// overrideRule expands a bare name, and refuses what no scheduler would start with.
func overrideRule(at problem.Place, key string, item any, problems *problem.List) any {
	switch rule := item.(type) {
	case string:
		known := slices.Concat(builtinNames(key), defaults().Releases[newest()].Lists[key])
		if !slices.Contains(known, rule) {
			problems.Errorf(at, "%s: no rule is called %.80q%s", key, rule, problem.Suggest(rule, known))
		}
		return ruleNamed(key, rule)
	case tree.Tree:
		if weight, ok := whole(rule["weight"]); key == priorities && (!ok || weight < 1) {
			problems.Errorf(at, "%s: %.80q needs a weight, a whole number of 1 or more", key, nameOf(rule))
		}
	}
	return item
}
