package scheduler

import (
	"cmp"
	"reflect"
	"slices"

	"nodeagent/internal/text/tree"
)

// candidate is a rule that wants to be NodeResourcesFit's scoring strategy.
type candidate struct {
	rule     *object
	strategy tree.Tree
	weight   int64
}

func namedStrategy(name string) tree.Tree {
	switch name {
	case "LeastRequestedPriority":
		return strategy("LeastAllocated", nil)
	case "MostRequestedPriority":
		return strategy("MostAllocated", nil)
	}
	return ratio([]any{point(0, 10), point(100, 0)}, nil)
}

func strategy(kind string, resources []any) tree.Tree {
	if len(resources) == 0 {
		resources = []any{weighted("cpu", 1), weighted("memory", 1)}
	}
	return tree.Tree{"type": kind, "resources": resources}
}

func ratio(shape, resources []any) tree.Tree {
	s := strategy("RequestedToCapacityRatio", resources)
	tree.Set(s, shape, "requestedToCapacityRatio", "shape")
	return s
}

func point(utilization, score int64) tree.Tree {
	return tree.Tree{"utilization": utilization, "score": score}
}

func readRatio(arg *object) tree.Tree {
	var shape, resources []any
	previous := int64(-1)
	arg.each("shape", func(o *object) {
		utilization := o.number("utilization", 0, 100)
		if utilization <= previous {
			o.errorf("utilization", "must be greater than that of the point before")
		}
		previous = utilization
		shape = append(shape, point(utilization, o.number("score", 0, 10)))
	})
	if shape == nil {
		arg.errorf("shape", "needs at least one point, with a utilization and a score")
	}
	arg.each("resources", func(o *object) {
		name := o.text("name")
		if name == "" {
			o.errorf("name", "must name a resource")
		}
		resources = append(resources, weighted(name, max(o.number("weight", 0, 100), 1)))
	})
	return ratio(shape, resources)
}

func (p *profile) offerStrategy(rule *object, s tree.Tree, weight int64) {
	i := slices.IndexFunc(p.candidates, func(c candidate) bool { return reflect.DeepEqual(c.strategy, s) })
	if i >= 0 {
		p.candidates[i].weight += weight
	} else {
		p.candidates = append(p.candidates, candidate{rule, s, weight})
	}
}

// chooseStrategy keeps the heaviest candidate, or the first of equals.
func (p *profile) chooseStrategy() {
	if len(p.candidates) == 0 {
		return
	}
	best := slices.MaxFunc(p.candidates, func(a, b candidate) int { return cmp.Compare(a.weight, b.weight) })
	p.strategy, p.weights[resourcesFit] = best.strategy, best.weight
	for _, c := range p.candidates {
		if c.rule != best.rule {
			c.rule.lose("", "is dropped: a profile scores resources in one way, and the heaviest was kept (%s); "+
				"remove it, or add a second profile", best.strategy["type"])
		}
	}
}
