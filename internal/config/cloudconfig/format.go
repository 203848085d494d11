package cloudconfig

import (
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"nodeagent/internal/text/yamltext"
)

// format describes one reader's file.
type format struct {
	path, secretKey string
	// keys holds the keys of each section, as the reader spells them.
	keys map[string]map[string]kind
	// named is the section that comes once for each name, if there is one.
	named   string
	sources []source
	// check reports settings that cannot work together.
	check func(*config)
}

// kind is the type of a key. The zero kind is any text.
type kind struct {
	// parse returns a value as the reader wants it, and whether it is valid.
	parse   func(string) (string, bool)
	want    string
	repeats bool
}

var (
	anyText  = kind{}
	textList = kind{repeats: true}
	boolean  = kind{want: "true or false", parse: func(s string) (string, bool) {
		value, ok := yamltext.Bool(s)
		return strconv.FormatBool(value || s == "1"), ok || s == "1" || s == "0"
	}}
	count = kind{want: "a whole number that is not negative", parse: func(s string) (string, bool) {
		n, err := strconv.ParseUint(s, 10, 31)
		return strconv.FormatUint(n, 10), err == nil
	}}
	duration = kind{want: "a duration with a unit, such as 5s", parse: func(s string) (string, bool) {
		_, err := time.ParseDuration(s)
		return s, err == nil
	}}
	address = kind{want: "a URL that starts with https:// or http://", parse: func(s string) (string, bool) {
		u, err := url.Parse(s)
		return s, err == nil && u.Host != "" && (u.Scheme == "https" || u.Scheme == "http")
	}}
)

func oneOf(words ...string) kind {
	return kind{want: strings.Join(words, " or "), parse: func(s string) (string, bool) { return s, slices.Contains(words, s) }}
}

func (k kind) repeated() kind {
	k.repeats = true
	return k
}

// section lists keys by their kinds: each pair is a kind and its keys.
func section(groups ...group) map[string]kind {
	keys := map[string]kind{}
	for _, g := range groups {
		for key := range strings.FieldsSeq(g.keys) {
			keys[key] = g.kind
		}
	}
	return keys
}

type group struct {
	kind kind
	keys string
}
