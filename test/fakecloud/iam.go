package fakecloud

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Policy is an IAM policy, in as much of the language as the cluster's roles use.
type Policy struct {
	Version   string
	Statement []statement
}

type statement struct {
	Sid, Effect      string
	Action, Resource oneOrMore
	Condition        struct{ StringEquals map[string]oneOrMore }
}

type oneOrMore []string

func (o *oneOrMore) UnmarshalJSON(text []byte) error {
	if text[0] != '[' {
		text = fmt.Appendf(nil, "[%s]", text)
	}
	return json.Unmarshal(text, (*[]string)(o))
}

func (o oneOrMore) match(text string) bool {
	return slices.ContainsFunc(o, func(pattern string) bool {
		return regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, ".*") + "$").
			MatchString(text)
	})
}

// ParsePolicy refuses any element that Allows would overlook.
func ParsePolicy(text string) (p Policy, err error) {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.DisallowUnknownFields()
	err = decoder.Decode(&p)
	if err == nil && slices.ContainsFunc(p.Statement, func(s statement) bool { return s.Effect != "Allow" }) {
		err = fmt.Errorf("only Allow is known: %s", text)
	}
	return p, err
}

// Access is one action on one resource. A call needs one for each resource that it touches.
type Access struct {
	Action, Resource string
	// Context has the values of the keys that conditions name.
	Context map[string]string
}

// Allows reports whether any statement does.
func (p Policy) Allows(a Access) bool {
	return slices.ContainsFunc(p.Statement, func(s statement) bool {
		for key, values := range s.Condition.StringEquals {
			if value, given := a.Context[key]; !given || !slices.Contains(values, value) {
				return false
			}
		}
		return s.Action.match(a.Action) && s.Resource.match(a.Resource)
	})
}
