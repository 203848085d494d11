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
	// Field is one of a configuration file's, by its path in the table of fields.
	Field Kind = "field"
	// Need is GATE/OTHER, for a gate that may be on only if another is.
	Need Kind = "need"
)

// FlagsOf returns the kind of a component's flags.
func FlagsOf(c Component) Kind { return Kind(c) }

// Support says whether a release accepts a name.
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

// Table maps each name to the rest of its line, which Releases reads.
type Table map[Kind]map[string]string

// ParseTable reads lines of a kind, a name and its releases.
func ParseTable(text string) Table {
	table := Table{}
	for line := range strings.Lines(text) {
		kind, rest, ok := strings.Cut(strings.TrimSpace(line), " ")
		if !ok || kind == "#" {
			continue
		}
		if table[Kind(kind)] == nil {
			table[Kind(kind)] = map[string]string{}
		}
		name, releases, _ := strings.Cut(rest, " ")
		table[Kind(kind)][name] = releases
	}
	return table
}

// Releases maps the minor versions in words such as "30-33 34=true" to what follows the equals sign.
func Releases(words string) map[int]string {
	releases := map[int]string{}
	for word := range strings.FieldsSeq(words) {
		span, detail, _ := strings.Cut(word, "=")
		from, to, _ := strings.Cut(span, "-")
		first, _ := strconv.Atoi(from) // the table is generated
		last, _ := strconv.Atoi(to)
		for minor := first; minor <= max(first, last); minor++ {
			releases[minor] = detail
		}
	}
	return releases
}

var known = sync.OnceValue(func() Table { return ParseTable(retiredText + knownText) })

// detail returns what the table says of a name in v. A release after Newest is taken to be like Newest.
func (v Version) detail(kind Kind, name string) (string, bool) {
	detail, has := Releases(known()[kind][name])[min(v.Minor, Newest.Minor)]
	return detail, has
}

// Supports reports whether v accepts a name.
func (v Version) Supports(kind Kind, name string) Support {
	words, listed := known()[kind][name]
	switch detail, has := v.detail(kind, name); {
	case !listed:
		return Unknown
	case detail == "true":
		return LockedOn
	case detail == "false":
		return LockedOff
	case has:
		return Accepted
	case words != "" && words > strconv.Itoa(min(v.Minor, Newest.Minor)):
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
