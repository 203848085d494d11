package cloudconfig

import (
	"maps"
	"slices"

	"nodeagent/internal/text/problem"
)

// Sections are the settings of one file.
type Sections map[SectionID]Settings

// SectionID is a section's header: [name] or [name "label"].
type SectionID struct{ Name, Label string }

// Settings are the keys of one section.
type Settings map[string]setting

type setting struct {
	at     problem.Place
	values []string
}

// Count says how many of the keys are set.
func (s Settings) Count(keys ...string) int {
	n := 0
	for _, key := range keys {
		if s.Has(key) {
			n++
		}
	}
	return n
}

// Has reports whether a key is set.
func (s Settings) Has(key string) bool { return s[key].values != nil }

// Value returns a key's first value, or "".
func (s Settings) Value(key string) string {
	if !s.Has(key) {
		return ""
	}
	return s[key].values[0]
}

// Place locates the first of the keys that is set, or else any key.
func (s Settings) Place(keys ...string) problem.Place {
	for _, key := range slices.Concat(keys, slices.Sorted(maps.Keys(s))) {
		if s.Has(key) {
			return s[key].at
		}
	}
	return problem.Place{Name: "CLOUD_CONFIG"}
}
