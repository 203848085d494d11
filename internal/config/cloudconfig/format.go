package cloudconfig

import (
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"nodeagent/internal/text/problem"
	"nodeagent/internal/text/yamltext"
)

// Format describes one cloud's configuration file.
type Format struct {
	// Cloud is the cloud's name in a message.
	Cloud string
	// Path and SecretKey become those of the File.
	Path, SecretKey string
	// Sections holds the keys of each section, as the reader spells them.
	Sections map[string]Keys
	// Labelled is the section that is repeated with different labels, as in [name "label"], if there is one.
	Labelled  string
	Variables []Variable
	// Login is the variable that causes the file to be written on any cloud. A format without one
	// is written only on its own cloud.
	Login string
	// Check, if it is set, reports settings that cannot work together.
	Check func(Sections, *problem.List)
}

// Kind is the type of a key. The zero Kind is any text.
type Kind struct {
	// Parse returns a value as the reader wants it, and whether it is valid.
	Parse func(string) (string, bool)
	// Want says what is valid.
	Want    string
	Repeats bool
}

// The kinds that several readers have.
var (
	Text    = Kind{}
	Boolean = Kind{Want: "true or false", Parse: func(s string) (string, bool) {
		value, ok := yamltext.Bool(s)
		return strconv.FormatBool(value || s == "1"), ok || s == "1" || s == "0"
	}}
	Count = Kind{Want: "a whole number that is not negative", Parse: func(s string) (string, bool) {
		n, err := strconv.ParseUint(s, 10, 31)
		return strconv.FormatUint(n, 10), err == nil
	}}
	Duration = Kind{Want: "a duration with a unit, such as 5s", Parse: func(s string) (string, bool) {
		_, err := time.ParseDuration(s)
		return s, err == nil
	}}
	URL = Kind{Want: "a URL that starts with https:// or http://", Parse: func(s string) (string, bool) {
		u, err := url.Parse(s)
		return s, err == nil && u.Host != "" && (u.Scheme == "https" || u.Scheme == "http")
	}}
)

// OneOf is the kind that takes only these words.
func OneOf(words ...string) Kind {
	return Kind{
		Want:  strings.Join(words, " or "),
		Parse: func(s string) (string, bool) { return s, slices.Contains(words, s) },
	}
}

// Repeated is the kind of a list of k.
func (k Kind) Repeated() Kind {
	k.Repeats = true
	return k
}

// Keys gives the kind of each key.
type Keys map[string]Kind

// Keys returns keys of this kind, from a space-separated list of names.
func (k Kind) Keys(names string) Keys {
	keys := Keys{}
	for name := range strings.FieldsSeq(names) {
		keys[name] = k
	}
	return keys
}

// Join puts keys of several kinds in one section.
func Join(groups ...Keys) Keys {
	keys := Keys{}
	for _, group := range groups {
		maps.Copy(keys, group)
	}
	return keys
}
