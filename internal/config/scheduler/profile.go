package scheduler

import "nodeagent/internal/text/tree"

// profile gathers what the rules of a Policy ask of the plugins.
type profile struct {
	filters map[string]bool
	// scored is false if the policy leaves scoring to the scheduler's defaults.
	scored  bool
	weights map[string]int64
	// spreadsByDefault is set if pods without constraints of their own are spread.
	spreadsByDefault bool
	candidates       []candidate
	strategy         tree.Tree
	required         []any
	preferred        []preference
	hardAffinity     int64
}

func (p *profile) tree() tree.Tree {
	out := tree.Tree{"schedulerName": "default-scheduler"}
	if p.scored {
		out["plugins"] = p.plugins()
	}
	var configs []any
	configure := func(plugin string, args tree.Tree) {
		configs = append(configs, tree.Tree{"name": plugin, "args": args})
	}
	if affinity := p.addedAffinity(); len(affinity) > 0 {
		configure(nodeAffinity, tree.Tree{"addedAffinity": affinity})
	}
	if p.strategy != nil {
		configure(resourcesFit, tree.Tree{"scoringStrategy": p.strategy})
	}
	if p.spreadsByDefault {
		configure(topologySpread, tree.Tree{"defaultingType": "System"})
	} else if p.weights[topologySpread] > 0 {
		configure(topologySpread, tree.Tree{"defaultingType": "List"})
	}
	if p.hardAffinity > 0 { // in a Policy, 0 meant the default
		configure(interPodAffinity, tree.Tree{"hardPodAffinityWeight": p.hardAffinity})
	}
	put(out, "pluginConfig", configs)
	return out
}

// plugins disables an unlisted scorer at the score point alone: a weight of 0
// acts as 1, and most scorers are filters too.
func (p *profile) plugins() tree.Tree {
	var enabled, disabled []any
	for _, plugin := range scorers {
		if weight := p.weights[plugin]; weight > 0 {
			enabled = append(enabled, weighted(plugin, weight))
		} else {
			disabled = append(disabled, tree.Tree{"name": plugin})
		}
	}
	out := tree.Tree{}
	if enabled != nil {
		tree.Set(out, enabled, "multiPoint", "enabled")
	}
	if disabled != nil {
		tree.Set(out, disabled, "score", "disabled")
	}
	return out
}

func (p *profile) addedAffinity() tree.Tree {
	out := tree.Tree{}
	if p.required != nil {
		// Terms are alternatives, so every requirement goes in the one term.
		terms := []any{tree.Tree{"matchExpressions": p.required}}
		tree.Set(out, terms, "requiredDuringSchedulingIgnoredDuringExecution", "nodeSelectorTerms")
	}
	const maxTermWeight = 100
	heaviest := int64(maxTermWeight)
	for _, pref := range p.preferred {
		heaviest = max(heaviest, pref.weight)
	}
	var terms []any
	for _, pref := range p.preferred {
		terms = append(terms, tree.Tree{
			"weight":     max(pref.weight*maxTermWeight/heaviest, 1),
			"preference": tree.Tree{"matchExpressions": []any{pref.match}},
		})
	}
	put(out, "preferredDuringSchedulingIgnoredDuringExecution", terms)
	return out
}

func weighted(name string, weight int64) tree.Tree { return tree.Tree{"name": name, "weight": weight} }

// put stores a list unless it is empty.
func put(t tree.Tree, key string, list []any) {
	if len(list) > 0 {
		t[key] = list
	}
}
