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

// config is a file in the making. It holds only values that its reader takes.
type config struct {
	*format
	problems *problem.List
	sections map[sectionID]settings
}

// sectionID is a section's header: [name] or [name "label"].
type sectionID struct{ name, label string }

func newConfig(f *format, problems *problem.List) *config {
	return &config{f, problems, map[sectionID]settings{}}
}

// set checks a known key's values and stores them. No values, no key.
func (c *config) set(at problem.Place, id sectionID, key string, values []string) {
	if len(values) == 0 {
		return
	}
	k, values := c.keys[id.name][key], slices.Clone(values)
	for i, value := range values {
		valid := true
		if k.parse != nil {
			values[i], valid = k.parse(value)
		}
		if !valid {
			c.problems.Errorf(at, "%s in [%s] must be %s", key, id.name, k.want)
		} else if strings.ContainsAny(value, "\r\x00") || !utf8.ValidString(value) {
			c.problems.Errorf(at, "%s holds a carriage return, a NUL or bytes that are not UTF-8, which %s cannot carry; remove them", key, c.path)
		}
	}
	if c.sections[id] == nil {
		c.sections[id] = settings{}
	}
	c.sections[id][key] = setting{at, values}
}

// text writes the global section first, and all else in name order.
func (c *config) text() []byte {
	rank := func(id sectionID) string { return strings.TrimPrefix(strings.ToLower(id.name), "global") }
	ids := slices.SortedFunc(maps.Keys(c.sections), func(a, b sectionID) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a.label, b.label))
	})
	var out bytes.Buffer
	for _, id := range ids {
		if id.label == "" {
			fmt.Fprintf(&out, "\n[%s]\n", id.name)
		} else {
			fmt.Fprintf(&out, "\n[%s %s]\n", id.name, quote(id.label))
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
