package rollout

import (
	"cmp"
	"maps"
	"slices"

	"nodeagent/internal/api"
)

// Summary is a cluster at a glance. Its JSON is what fleet status --json prints.
type Summary struct {
	// Converged says that every host runs what it wants to, and is healthy.
	Converged bool          `json:"converged"`
	Pools     []PoolSummary `json:"pools"`
}

// PoolSummary is one pool.
type PoolSummary struct {
	Name      string `json:"name"`
	Converged bool   `json:"converged"`
	Paused    bool   `json:"paused"`
	Halted    bool   `json:"halted"`
	// Staged says that any of its hosts takes turns.
	Staged bool `json:"staged"`
	Ready  int  `json:"ready"`
	// States counts its nodes by their state, and Documents and Images by what they run.
	States    map[api.State]int `json:"states"`
	Documents map[string]int    `json:"documents"`
	Images    map[string]int    `json:"images"`
	// Blocked says what keeps the next nodes from their turns.
	Blocked string `json:"blocked,omitempty"`
	// Failure is what has halted the pool, or else the first node that is not well.
	Failure Failure       `json:"failure,omitzero"`
	Nodes   []NodeSummary `json:"nodes"`

	// newest is the image of the youngest Node.
	newest string
}

// NodeSummary is one host.
type NodeSummary struct {
	Name  string `json:"name"`
	Ready bool   `json:"ready"`
	api.Report
}

// NoReport is the state of a Node that makes none.
const NoReport api.State = "NoReport"

// Summarise sums up all pools.
func Summarise(members []Member, pools map[string]*Pool, controls api.Controls) Summary {
	s := Summary{Pools: []PoolSummary{}}
	all := ByPool(members, pools)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		p := summarise(all[name], cmp.Or(pools[name], &Pool{}))
		p.Name, p.Staged = name, p.Staged || name == api.MastersPool
		p.Paused = p.Staged && controls.Paused(name)
		s.Pools = append(s.Pools, p)
	}
	if i := slices.IndexFunc(s.Pools, func(p PoolSummary) bool { return p.Name == api.MastersPool }); i > 0 {
		s.Pools = slices.Concat(s.Pools[i:i+1], s.Pools[:i], s.Pools[i+1:])
	}
	return s.Only("")
}

// Only returns the summary of one pool, or with "" of all.
func (s Summary) Only(pool string) Summary {
	s.Pools = slices.DeleteFunc(slices.Clone(s.Pools), func(p PoolSummary) bool { return pool != "" && p.Name != pool })
	s.Converged = len(s.Pools) > 0 && !slices.ContainsFunc(s.Pools, func(p PoolSummary) bool { return !p.Converged })
	return s
}

func summarise(members []Member, record *Pool) PoolSummary {
	slices.SortFunc(members, byName)
	p := PoolSummary{
		States: map[api.State]int{}, Documents: map[string]int{}, Images: map[string]int{},
		Halted: record.halts(members), Blocked: record.Blocked,
	}
	if p.Halted {
		p.Failure = record.Failure
	}
	p.Converged = !p.Halted && len(record.Slots) == 0
	p.newest = slices.MaxFunc(members, func(a, b Member) int { return a.Created.Compare(b.Created) }).Report.Image
	asks := false
	for _, m := range members {
		r := m.Report
		r.State = cmp.Or(r.State, NoReport)
		p.Nodes = append(p.Nodes, NodeSummary{m.Name, m.Ready, r})
		p.States[r.State]++
		if r.State != NoReport {
			p.Documents[r.Running.ID]++
			p.Images[r.Image]++
		}
		if m.Ready {
			p.Ready++
		}
		p.Staged, p.Converged = p.Staged || r.Rules.Limit != "", p.Converged && m.Ready && r.Well() && r.Unread == ""
		asks = asks || m.wants() != ""
		if why := m.trouble(); why != "" && p.Failure.Node == "" {
			p.Failure = Failure{m.Name, r.Change, why}
		}
	}
	if asks && p.Blocked == "" && len(record.Slots) == 0 && !p.Halted {
		p.Blocked = "the masters have yet to give a turn"
	}
	return p
}

func (m Member) trouble() string {
	switch r := m.Report; {
	case r.Trouble() != "":
		return r.Trouble()
	case r.Unread != "":
		return r.Unread
	case r.Leaving:
		return "it is leaving: " + r.Interruption
	case !m.Ready && r.State != api.Changing && r.State != api.Starting:
		return "its Node is not Ready"
	case r.State == "":
		return "it makes no report, as its agent is older or it has none"
	}
	return ""
}

// Stuck reports whether some pool will not converge unless someone acts.
func (s Summary) Stuck() bool {
	return slices.ContainsFunc(s.Pools, func(p PoolSummary) bool {
		failed := p.States[api.RolledBack]+p.States[api.Blocked] > 0
		return p.Halted || p.States[api.Invalid] > 0 || (failed && (!p.Staged || p.Name == api.MastersPool))
	})
}
