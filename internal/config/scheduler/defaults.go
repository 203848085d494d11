package scheduler

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync"

	"go.yaml.in/yaml/v3"

	"nodeagent/internal/text/tree"
)

//go:embed defaults.yaml
var defaultsText []byte

// history is what defaults.yaml holds. Lists are keyed as in a Policy.
type history struct {
	Rules    map[string]yaml.Node
	Older    map[string][][]string
	Releases []struct {
		Versions []string
		Retires  []string
		Lists    map[string][]string
	}
}

var defaults = sync.OnceValue(func() (h history) {
	if err := yaml.Unmarshal(defaultsText, &h); err != nil {
		panic(fmt.Sprintf("defaults.yaml: %v", err))
	}
	return h
})

// release is an index into the history.
type release int

func newest() release { return release(len(defaults().Releases) - 1) }

// Versions returns the numbers of the releases that are known, oldest first.
func Versions() []string {
	var origin, enterprise []string
	for _, r := range defaults().Releases {
		last := len(r.Versions) - 1
		origin, enterprise = append(origin, r.Versions[:last]...), append(enterprise, r.Versions[last])
	}
	return append(origin, enterprise...)
}

func findRelease(version string) (release, bool) {
	for i, r := range defaults().Releases {
		if slices.Contains(r.Versions, version) {
			return release(i), true
		}
	}
	return 0, false
}

// list returns the release's default for one of listKeys.
func (r release) list(key string) []any { return expand(key, defaults().Releases[r].Lists[key]) }

// known returns every list that the installer wrote up to this release.
func (r release) known(key string) [][]any {
	var lists [][]any
	for _, names := range defaults().Older[key] {
		lists = append(lists, expand(key, names))
	}
	for earlier := range r + 1 {
		lists = append(lists, earlier.list(key))
	}
	return lists
}

// retired reports whether the release's scheduler has lost a rule.
func (r release) retired(name string) bool {
	for _, earlier := range defaults().Releases[:r+1] {
		if slices.Contains(earlier.Retires, name) {
			return true
		}
	}
	return false
}

func expand(key string, names []string) []any {
	list := make([]any, len(names))
	for i, name := range names {
		list[i] = ruleNamed(key, name)
	}
	return list
}

// ruleNamed gives a name the weight and argument that it has in the defaults.
func ruleNamed(key, name string) tree.Tree {
	rule := tree.Tree{"name": name}
	if key == priorities {
		rule["weight"] = json.Number("1")
	}
	if node, ok := defaults().Rules[name]; ok {
		maps.Copy(rule, fromYAML(&node).(tree.Tree))
	}
	return rule
}
