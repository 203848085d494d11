package rollout

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"nodeagent/internal/api"
)

// rulesOf returns the strictest of the members' rules, with the limit as a count. So a document that
// loosens them does so only once all have it.
func rulesOf(members []Member) (strictest api.Rules) {
	least := 0
	for _, m := range members {
		if rules := m.Report.Rules; rules.Limit != "" {
			n := rules.Limit.Of(len(members))
			least, strictest.Soak = min(cmp.Or(least, n), n), max(strictest.Soak, rules.Soak)
		}
	}
	strictest.Limit = api.Limit(fmt.Sprint(least))
	return strictest
}

// grant gives as many turns as the limit and the changes' success so far allow.
func (p *Pool) grant(r Round) {
	var (
		waiting []Member
		down    []string
		busy    = map[string]int{}
		// canary is the change that is being tried. Documents that differ between nodes may have one fault in common.
		canary string
	)
	for _, m := range r.Members {
		switch t := p.Slots[m.Name]; {
		case t != nil && !t.Free:
			busy[t.Change]++
			if p.Passed[t.Change] == 0 {
				canary = max(canary, t.Change)
			}
			down = append(down, m.Name+" (in its turn)")
		case m.down() != "":
			down = append(down, m.Name+" ("+m.down()+")")
		}
		if p.Slots[m.Name] == nil && m.wants() != "" && !slices.Contains(p.Halted, m.wants()) {
			waiting = append(waiting, m)
		}
	}
	// After a retry, the node that has failed goes first.
	slices.SortStableFunc(waiting, func(a, b Member) int { return cmp.Compare(a.Report.State, b.Report.State) })
	limit := rulesOf(r.Members).Limit.Of(len(r.Members))
	room := limit - len(down) - p.absent(r.Members)
	for _, m := range waiting {
		change := m.wants()
		switch behind := mastersBefore(r.Masters, m); {
		case behind != "":
			p.Blocked = cmp.Or(p.Blocked, behind)
		case len(p.Slots) >= mostTurns:
		case m.Report.Fault != "" && r.Now.Sub(p.unwell[m.Name]) >= lastingFault:
			p.give(m.Name, Slot{Change: change, Free: true}, r)
		case m.down() != "": // it may only be cut off, and serve again in a moment
		case p.Passed[change] == 0 && canary != "":
			p.Blocked = cmp.Or(p.Blocked, p.wave(canary))
		case busy[change] > p.Passed[change]: // so the waves double
			p.Blocked = cmp.Or(p.Blocked, p.wave(change))
		case room <= 0:
			p.Blocked = cmp.Or(p.Blocked, fmt.Sprintf("at most %d may be unavailable: %s", limit, some(down)))
		default:
			p.give(m.Name, Slot{Change: change, Canary: p.Passed[change] == 0}, r)
			room, down = room-1, append(down, m.Name+" (in its turn)")
			busy[change]++
			if p.Passed[change] == 0 {
				canary = change
			}
		}
	}
	if p.Blocked == "" && len(p.Slots) == 0 && len(waiting) > 0 {
		p.Blocked = "those that are left are down: " + some(down)
	}
}

// noteFaults keeps the time since which each node has said that it is not healthy.
func (p *Pool) noteFaults(r Round) {
	unwell := map[string]time.Time{}
	for _, m := range r.Members {
		if m.Report.Fault != "" {
			unwell[m.Name] = cmp.Or(p.unwell[m.Name], r.Now)
		}
	}
	p.unwell = unwell
}

// absent counts the turns of nodes that have no Node just now, and may well be changing.
func (p *Pool) absent(members []Member) int {
	count := len(p.Slots)
	for _, m := range members {
		if p.Slots[m.Name] != nil {
			count--
		}
	}
	return count
}

func (p *Pool) give(node string, t Slot, r Round) {
	p.Serial = max(p.Serial+1, r.Now.Unix()) // no token comes twice, even after a restore
	t.Serial, t.seen = p.Serial, r.Now
	p.Slots[node] = &t
}

func (p *Pool) wave(change string) string {
	var names []string
	for name, t := range p.Slots {
		if t.Change == change && !t.Free {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	if p.Passed[change] == 0 {
		return "the canary, " + some(names) + ", must come through and stay healthy"
	}
	return "this wave must come through: " + some(names)
}

// mastersBefore says which masters a node must wait for, or is "".
func mastersBefore(masters []Member, node Member) string {
	var older, changing []string
	for _, m := range masters {
		if m.Minor != 0 && m.Minor < node.Report.Minor && node.Report.Minor != node.Minor && !m.Gone {
			older = append(older, m.Name)
		} else if m.Ready && m.Report.State == api.Changing {
			changing = append(changing, m.Name)
		}
	}
	slices.Sort(older)
	slices.Sort(changing)
	switch {
	case older != nil:
		return fmt.Sprintf("the masters must have Kubernetes 1.%d first: %s", node.Report.Minor, some(older))
	case changing != nil:
		return "the masters go first: " + some(changing)
	}
	return ""
}
