package cloudconfig

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"nodeagent/internal/text/problem"
)

// config is a file being built. It holds only valid values.
type config struct {
	format   *Format
	problems *problem.List
	sections Sections
}

func newConfig(f *Format, problems *problem.List) *config {
	return &config{f, problems, Sections{}}
}

// set validates and stores the values of a known key. An empty list leaves the key unset.
func (c *config) set(at problem.Place, id SectionID, key string, values []string) {
	if len(values) == 0 {
		return
	}
	k, values := c.format.Sections[id.Name][key], slices.Clone(values)
	for i, value := range values {
		valid := true
		if k.Parse != nil {
			values[i], valid = k.Parse(value)
		}
		if !valid {
			c.problems.Errorf(at, "%s in [%s] must be %s", key, id.Name, k.Want)
		} else if strings.ContainsAny(value, "\r\x00") || !utf8.ValidString(value) {
			c.problems.Errorf(at,
				"%s holds a carriage return, a NUL or bytes that are not UTF-8, which %s cannot carry; remove them",
				key, c.format.Path)
		}
	}
	if c.sections[id] == nil {
		c.sections[id] = Settings{}
	}
	c.sections[id][key] = setting{at, values}
}

// fillIn applies defaults to the keys that the user did not set.
func (c *config) fillIn(defaults []Default) {
	for _, d := range defaults {
		if id := (SectionID{Name: d.Section}); c.sections[id].Count(d.Key, d.Unless) == 0 {
			c.set(problem.Place{Source: "default"}, id, d.Key, d.Values)
		}
	}
}

// text writes the global section first, and all else in name order.
func (c *config) text() []byte {
	rank := func(id SectionID) string { return strings.TrimPrefix(strings.ToLower(id.Name), "global") }
	ids := slices.SortedFunc(maps.Keys(c.sections), func(a, b SectionID) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a.Label, b.Label))
	})
	var out bytes.Buffer
	for _, id := range ids {
		if id.Label == "" {
			fmt.Fprintf(&out, "\n[%s]\n", id.Name)
		} else {
			fmt.Fprintf(&out, "\n[%s %s]\n", id.Name, quote(id.Label))
		}
		for _, key := range slices.Sorted(maps.Keys(c.sections[id])) {
			for _, value := range c.sections[id][key].values {
				fmt.Fprintf(&out, "%s = %s\n", key, quote(value))
			}
		}
	}
	return bytes.TrimPrefix(out.Bytes(), []byte("\n"))
}

// escapes are the only four that gcfg knows, so Go's and JSON's quoting fail.
var escapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`, "\t", `\t`)

func quote(s string) string { return `"` + escapes.Replace(s) + `"` }
