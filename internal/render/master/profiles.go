package master

import (
	"cmp"
	"slices"

	"nodeagent/internal/text/tree"
)

// overlayScheduler merges the user's document into a converted policy. Unlike other lists, profiles and their plugins
// are matched by name, so that setting one field does not discard the policy.
func overlayScheduler(base, over tree.Tree) {
	namedLists := []string{"profiles", "pluginConfig", "enabled", "disabled"}
	for key, value := range over {
		ours, isList := base[key].([]any)
		theirs, _ := value.([]any)
		switch sub, isTree := value.(tree.Tree); {
		case isTree:
			overlayScheduler(tree.Branch(base, key), sub)
		case isList && len(theirs) > 0 && slices.Contains(namedLists, key):
			base[key] = mergeByName(ours, theirs)
		default:
			base[key] = value
		}
	}
}

func mergeByName(ours, theirs []any) []any {
	name := func(item any) string {
		t, _ := item.(tree.Tree)
		return cmp.Or(tree.Get[string](t, "name"), tree.Get[string](t, "schedulerName"), "default-scheduler")
	}
	merged := slices.Clone(ours)
	for _, item := range theirs {
		i := slices.IndexFunc(ours, func(other any) bool { return name(other) == name(item) })
		over, ok := item.(tree.Tree)
		if i < 0 || !ok {
			merged = append(merged, item)
			continue
		}
		both := tree.Tree{}
		base, _ := ours[i].(tree.Tree)
		tree.Merge(both, base)
		overlayScheduler(both, over)
		merged[i] = both
	}
	return merged
}
