// Package tree holds configuration as nested maps, so that a user's overlay can be merged into
// computed values. It does no I/O.
package tree

import "slices"

// Tree is a mapping whose values are scalars, lists and further Trees.
type Tree = map[string]any

// Merge merges over into base. Mappings are merged and everything else is replaced. The result
// shares no mapping with over.
func Merge(base, over Tree) {
	for key, value := range over {
		if sub, ok := value.(Tree); ok {
			Merge(Branch(base, key), sub)
		} else {
			base[key] = value
		}
	}
}

// Branch returns the mapping at path, which it makes if need be.
func Branch(t Tree, path ...string) Tree {
	for _, key := range path {
		sub, ok := t[key].(Tree)
		if !ok {
			sub = Tree{}
			t[key] = sub
		}
		t = sub
	}
	return t
}

// Set stores value at path.
func Set(t Tree, value any, path ...string) {
	last := len(path) - 1
	Branch(t, path[:last]...)[path[last]] = value
}

// Lookup returns the value at path, if there is one of type T.
func Lookup[T any](t Tree, path ...string) (T, bool) {
	var value any = t
	for _, key := range path {
		sub, _ := value.(Tree)
		value = sub[key]
	}
	found, ok := value.(T)
	return found, ok
}

// Get is Lookup with the zero value for what is absent.
func Get[T any](t Tree, path ...string) T {
	value, _ := Lookup[T](t, path...)
	return value
}

// Items returns the mappings in the list at path.
func Items(t Tree, path ...string) []Tree {
	var out []Tree
	for _, item := range Get[[]any](t, path...) {
		if m, ok := item.(Tree); ok {
			out = append(out, m)
		}
	}
	return out
}

// Strings returns the strings in the list at path.
func Strings(t Tree, path ...string) []string {
	var out []string
	for _, item := range Get[[]any](t, path...) {
		if text, ok := item.(string); ok {
			out = append(out, text)
		}
	}
	return out
}

// SetStrings stores a list without its repeats, or removes an empty one.
func SetStrings(t Tree, texts []string, path ...string) {
	var list []any
	for _, text := range texts {
		if !slices.Contains(list, any(text)) {
			list = append(list, text)
		}
	}
	if list != nil {
		Set(t, list, path...)
	} else if len(Get[[]any](t, path...)) > 0 {
		Delete(t, path...)
	}
}

// Delete removes the value at path and reports whether there was one.
func Delete(t Tree, path ...string) bool {
	last := len(path) - 1
	parent := Get[Tree](t, path[:last]...)
	_, found := parent[path[last]]
	delete(parent, path[last])
	return found
}

// Any reports whether match holds for some key, at any depth.
func Any(value any, match func(key string, depth int) bool) bool {
	return anyKey(value, 1, match)
}

func anyKey(value any, depth int, match func(string, int) bool) bool {
	switch v := value.(type) {
	case Tree:
		for key, sub := range v {
			if match(key, depth) || anyKey(sub, depth+1, match) {
				return true
			}
		}
	case []any:
		for _, sub := range v {
			if anyKey(sub, depth+1, match) {
				return true
			}
		}
	}
	return false
}
