package kube

import (
	_ "embed"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
)

var (
	//go:embed known.txt
	knownText string
	//go:embed retired.txt
	retiredText string
)

// Kind is a class of names: a component's flags, or one of the constants.
type Kind string

// The kinds that are not flags.
const (
	Gate   Kind = "gate"
	Plugin Kind = "plugin"
)

// FlagsOf returns the kind of a component's flags.
func FlagsOf(c Component) Kind { return Kind(c) }

// Support is what a release makes of a name.
type Support int

// The degrees of support.
const (
	// Unknown is a name that no known release has.
	Unknown Support = iota
	// Retired is a name that only earlier releases have.
	Retired
	// TooNew is a name that only later releases have.
	TooNew
	// Accepted is a name that the release has.
	Accepted
	// LockedOn is a gate that cannot be turned off.
	LockedOn
	// LockedOff is a gate that cannot be turned on.
	LockedOff
)

// known maps each name to the words that follow it in the tables.
var known = sync.OnceValue(func() map[Kind]map[string][]string {
	table := map[Kind]map[string][]string{}
	for line := range strings.Lines(retiredText + knownText) {
		words := strings.Fields(line)
		if len(words) < 2 || words[0] == "#" {
			continue
		}
		kind := Kind(words[0])
		if table[kind] == nil {
			table[kind] = map[string][]string{}
		}
		table[kind][words[1]] = words[2:]
	}
	return table
})

// Supports says what v makes of a name. A release after Newest is taken to be
// like Newest.
func (v Version) Supports(kind Kind, name string) Support {
	releases, ok := known()[kind][name]
	if !ok {
		return Unknown
	}
	minor := strconv.Itoa(min(v.Minor, Newest.Minor))
	switch {
	case slices.Contains(releases, minor):
		return Accepted
	case slices.Contains(releases, minor+"=true"):
		return LockedOn
	case slices.Contains(releases, minor+"=false"):
		return LockedOff
	case len(releases) > 0 && releases[0] > minor:
		return TooNew
	}
	return Retired
}

// Names returns every known name of a kind.
func Names(kind Kind) []string { return slices.Sorted(maps.Keys(known()[kind])) }

var retiredAPIs = []string{
	"api/v1beta1", "api/v1beta2", "api/v1beta3", "apps/v1alpha1", "auditregistration.k8s.io", "batch/v2alpha1",
	"experimental", "policy/v1alpha1", "settings.k8s.io",
}

// RetiredAPI reports whether a --runtime-config key names an API that stops
// today's API server.
func RetiredAPI(key string) bool {
	return slices.ContainsFunc(retiredAPIs, func(api string) bool { return strings.HasPrefix(key+"/", api+"/") })
}
