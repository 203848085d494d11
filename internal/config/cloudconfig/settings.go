package cloudconfig

import (
	"maps"
	"slices"

	"nodeagent/internal/text/problem"
)

// settings are the keys of one section.
type settings map[string]setting

type setting struct {
	at     problem.Place
	values []string
}

// count says how many of the keys are set.
func (s settings) count(keys ...string) int {
	n := 0
	for _, key := range keys {
		if s.has(key) {
			n++
		}
	}
	return n
}

func (s settings) has(key string) bool { return s[key].values != nil }

func (s settings) value(key string) string {
	if !s.has(key) {
		return ""
	}
	return s[key].values[0]
}

// place locates the first of the keys that is set, or else any key.
func (s settings) place(keys ...string) problem.Place {
	for _, key := range slices.Concat(keys, slices.Sorted(maps.Keys(s))) {
		if s.has(key) {
			return s[key].at
		}
	}
	return problem.Place{Name: "CLOUD_CONFIG"}
}
