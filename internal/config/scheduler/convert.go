package scheduler

import (
	"math"
	"slices"
	"strings"

	"nodeagent/internal/config/kube"
	"nodeagent/internal/text/problem"
	"nodeagent/internal/text/tree"
)

// Convert returns the KubeSchedulerConfiguration that is nearest to a Policy.
// Each rule that is approximated or dropped is a warning, or under strict an error.
func Convert(text Text, strict bool) (tree.Tree, problem.List) {
	var problems problem.List
	p := readPolicy(text, &problems)
	return convert(p, report{&problems, strict}), problems
}

// ForMaster upgrades a policy to the newest release, applies the overrides and
// converts the result. The tree is nil if nothing is given, or on an error.
func ForMaster(policy, predicates, priorities Text) (tree.Tree, problem.List) {
	if policy.Data == nil && predicates.Data == nil && priorities.Data == nil {
		return nil, nil
	}
	var problems problem.List
	p := newPolicy(policy.At, header())
	if policy.Data != nil {
		p = readPolicy(policy, &problems)
	}
	upgrader{problems: &problems, to: defaults().Releases[newest()].Versions[0]}.apply(p, predicates, priorities)
	return convert(p, report{problems: &problems}), problems
}

func convert(p policy, r report) tree.Tree {
	if r.problems.Err() != nil {
		return nil
	}
	top := r.object(p.at, "", p.fields)
	top.take("apiVersion")
	top.take("kind")
	prof := profile{filters: map[string]bool{}, weights: map[string]int64{}}
	prof.readPredicates(top, p.listAt[predicates])
	prof.readPriorities(top, p.listAt[priorities])
	prof.hardAffinity = top.number("hardPodAffinitySymmetricWeight", 0, 100)
	if top.flag("alwaysCheckAllPredicates") {
		top.lose("alwaysCheckAllPredicates",
			"is dropped: filtering now stops at the first failure, which changes no placement; remove it")
	}
	config := kube.SchedulerSchema.New()
	config["profiles"] = []any{prof.tree()}
	put(config, "extenders", readExtenders(top))
	top.done()
	if r.problems.Err() != nil {
		return nil
	}
	return config
}

// readPredicates never disables a filter. An old policy could not list the newer filters, and a kubelet would reject
// the pods that the older filters stop.
func (p *profile) readPredicates(top *object, at problem.Place) {
	list := top.list(predicates)
	for _, item := range list {
		rule := top.rule(at, predicates, item)
		if arg, kind := rule.argument("labelsPresence", "serviceAffinity"); arg != nil {
			p.predicateArgument(rule, arg, kind)
			arg.done()
		} else {
			for _, plugin := range rule.builtin(predicates, nameOf(item)) {
				p.filters[plugin] = true
			}
		}
		rule.done()
	}
	unlisted := slices.DeleteFunc(slices.Clone(optionalFilters), func(name string) bool { return p.filters[name] })
	const advice = "to switch one off, list it under plugins.filter.disabled"
	if list != nil && len(list) == 0 {
		top.object(at, predicates, tree.Tree{}).lose("", "is empty, but every default filter stays on; %s", advice)
	} else if list != nil && len(unlisted) > 0 {
		top.problems.Warnf(at,
			"predicates: filters that the policy does not list stay on (%s); %s", strings.Join(unlisted, ", "), advice)
	}
}

func (p *profile) readPriorities(top *object, at problem.Place) {
	list := top.list(priorities)
	p.scored = list != nil
	for _, item := range list {
		rule := top.rule(at, priorities, item)
		weight := rule.number("weight", 1, math.MaxInt32)
		arg, kind := rule.argument("serviceAntiAffinity", "labelPreference", "requestedToCapacityRatioArguments")
		if arg != nil {
			p.priorityArgument(rule, arg, kind, weight)
			arg.done()
		} else {
			p.builtinPriority(rule, nameOf(item), weight)
		}
		rule.done()
	}
	p.chooseStrategy()
	for _, plugin := range scorers {
		if p.weights[plugin] > math.MaxInt32 {
			top.problems.Errorf(at,
				"priorities: the weights that go to %s add up to more than %d; scale them down", plugin, math.MaxInt32)
		}
	}
}

func (p *profile) builtinPriority(rule *object, name string, weight int64) {
	for _, plugin := range rule.builtin(priorities, name) {
		if plugin == resourcesFit {
			p.offerStrategy(rule, namedStrategy(name), weight)
			continue
		}
		p.weights[plugin] += weight
		p.spreadsByDefault = p.spreadsByDefault || (plugin == topologySpread && name != "EvenPodsSpreadPriority")
	}
}

// rule starts to read an item of one of the two lists.
func (r report) rule(at problem.Place, key string, item any) *object {
	rule := r.object(at, key+": "+brief(item), item)
	rule.take("name")
	return rule
}

// argument returns a rule's argument, which is of one of the kinds, or nil.
func (o *object) argument(kinds ...string) (arg *object, kind string) {
	holder := o.child("argument")
	if holder == nil {
		return nil, ""
	}
	count := len(holder.unread)
	for _, k := range kinds {
		if found := holder.child(k); found != nil {
			arg, kind = found, k
		}
	}
	if count > 1 || len(holder.unread) > 0 {
		holder.errorf("", "must hold just one of %s", strings.Join(kinds, ", "))
	}
	return arg, kind
}

// builtin returns the plugins that do the work of a rule without an argument.
func (o *object) builtin(key, name string) []string {
	if right, ok := misspelt[name]; ok && key == predicates {
		o.lose("", "is taken to mean %s; write that instead", right)
		name = right
	}
	b, ok := builtins[key][name]
	if !ok {
		o.errorf("",
			"is not a known rule and has no argument; correct or remove it%s", problem.Suggest(name, builtinNames(key)))
	} else if b.loss != "" {
		o.lose("", "%s", b.loss)
	}
	return b.plugins
}
