package scheduler

import (
	"maps"
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff"

	"nodeagent/internal/text/problem"
	"nodeagent/internal/text/tree"
	"nodeagent/internal/text/yamltext"
)

// Request asks for an upgrade. A Policy that is not given becomes the default.
type Request struct {
	Policy, Predicates, Priorities Text
	// To is the target release. From may be empty: every earlier release is
	// recognised, and From only sharpens the warning about a customised list.
	From, To string
}

// Upgraded is the outcome of an upgrade. It is zero if nothing changes.
type Upgraded struct {
	// Data is the new text of the policy.
	Data []byte
	// Diff shows the change, without differences of layout or private keys.
	Diff string
}

// Upgrade brings each list that is still a default up to the target's, applies
// the overrides, and keeps everything else.
func Upgrade(req Request) (Upgraded, problem.List) {
	var problems problem.List
	u := upgrader{problems: &problems, to: req.To, from: req.From}
	u.checkVersions()
	p := newPolicy(req.Policy.At, nil)
	if req.Policy.Data != nil {
		p = readPolicy(req.Policy, &problems)
		if problems.Err() == nil && p.fields["apiVersion"] != "v1" {
			problems.Errorf(p.at,
				`apiVersion is missing or is not "v1"; write "apiVersion": "v1" and "kind": "Policy" in the file`)
		}
	}
	before := maps.Clone(p.fields)
	if req.Policy.Data == nil {
		p.fields = u.defaultPolicy()
	}
	u.apply(p, req.Predicates, req.Priorities)
	if problems.Err() != nil {
		return Upgraded{}, problems
	}
	u.warnOfRefused(p)
	if same(before, p.fields) {
		return Upgraded{}, problems
	}
	return rewrite(before, p, &problems), problems
}

const indent = "    "

func rewrite(before tree.Tree, p policy, problems *problem.List) Upgraded {
	maps.Copy(p.fields, header())
	data := encode(p.fields, indent)
	if len(data) > yamltext.MaxSize {
		problems.Errorf(p.at, "the upgraded policy would be larger than the limit of 1 MiB")
		return Upgraded{}
	}
	if p.isYAML {
		problems.Warnf(p.at,
			"the upgraded policy is JSON, which YAML readers also take; comments stay only in the backup")
	}
	return Upgraded{data, udiff.Unified(p.at.Source, p.at.Source+" (upgraded)", shown(before), shown(p.fields))}
}

func shown(fields tree.Tree) string {
	if fields == nil {
		return ""
	}
	return string(encode(masked(fields), indent)) + "\n"
}

// masked copies a value without the private keys of its extenders.
func masked(value any) any {
	switch v := value.(type) {
	case tree.Tree:
		out := tree.Tree{}
		for key, item := range v {
			out[key] = masked(item)
			if strings.EqualFold(key, "keyData") {
				out[key] = "(secret)"
			}
		}
		return out
	case []any:
		out := slices.Clone(v)
		for i, item := range v {
			out[i] = masked(item)
		}
		return out
	}
	return value
}
