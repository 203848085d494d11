// Package rollout plans how a pool of nodes takes a change, and summarises the fleet's progress. It does no I/O.
package rollout

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"nodeagent/internal/api"
)

const (
	// silence is how long a node may be down in its turn. It outlasts a trial and the rollback after it.
	silence = 2 * time.Minute
	// turnTime is how long a turn may last, beside its drain and its soak.
	turnTime = 10 * time.Minute
	// labelTime outlasts a label that is on its way to a Node.
	labelTime = 3 * time.Second
	// lastingFault spans two of a node's health checks, so that the end of an outage frees no node from its turn.
	lastingFault = 75 * time.Second
	// mostTurns keeps a pool's record well inside the size of a ConfigMap.
	mostTurns = 1000
)

// Pool is the record of a pool's rollout. Only the masters write it.
type Pool struct {
	// Guarded says that an identity has this pool, so that no other may claim it, and Tokens that a token may.
	Guarded bool `json:"guarded,omitempty"`
	Tokens  bool `json:"tokens,omitempty"`

	// Slots are those under way, by node. Serial is the last one's.
	Slots  map[string]*Slot `json:"turns,omitempty"`
	Serial int64            `json:"serial,omitempty"`
	// Passed counts the nodes that have come through each change.
	Passed map[string]int `json:"passed,omitempty"`
	// Halted are the changes that get no more turns, since the Failure.
	Halted  []string `json:"halted,omitempty"`
	Failure Failure  `json:"failure,omitzero"`
	// Retried is the last word of the Controls that has acted.
	Retried string `json:"retried,omitempty"`
	// Blocked says what keeps the next nodes from their turns.
	Blocked string `json:"blocked,omitempty"`
	// Good is the last document that the whole pool has run.
	Good api.Document `json:"good,omitzero"`

	unwell map[string]time.Time
}

// Failure is the first of a rollout.
type Failure struct {
	Node   string `json:"node"`
	Change string `json:"change"`
	Reason string `json:"reason"`
}

// Slot lets one node make one change.
type Slot struct {
	Change string `json:"change"`
	Serial int64  `json:"serial"`
	// Canary must stay healthy for the soak. Free was down already, so its turn costs nothing and proves nothing.
	Canary bool `json:"canary,omitempty"`
	Free   bool `json:"free,omitempty"`
	// Withdrawn is over once the Node has lost its label without having begun.
	Withdrawn bool `json:"withdrawn,omitempty"`

	// These are by the clock of the master that leads, and start anew under another.
	seen, well, down, withdrawn time.Time
}

// Token is the value of the TurnLabel.
func (t Slot) Token() string { return fmt.Sprint(t.Change, "-", t.Serial) }

// Permits reports whether a token is for a change.
func Permits(token, change string) bool { return strings.HasPrefix(token, change+"-") }

// Label returns the TurnLabel that a node is to have, or "".
func (p *Pool) Label(node string) string {
	if p == nil || p.Slots[node] == nil || p.Slots[node].Withdrawn {
		return ""
	}
	return p.Slots[node].Token()
}

// Fallback returns the document that a new VM is to run in place of one that its pool has yet to prove.
func (p *Pool) Fallback(wants string) (api.Document, bool) {
	proven := p.Passed[wants] > 0 && !slices.Contains(p.Halted, wants)
	return p.Good, p.Good.ID != "" && p.Good.ID != wants && !proven
}

// Round is all that a pool's next step follows from.
type Round struct {
	Now              time.Time
	Members, Masters []Member
	Paused           bool
	Retried          string
}

// Advance ends the turns that are over, and gives those that are due.
func (p *Pool) Advance(r Round) {
	r.Members = slices.SortedFunc(slices.Values(r.Members), byName)
	if p.Slots == nil {
		p.Slots = map[string]*Slot{}
	}
	if p.Passed == nil {
		p.Passed = map[string]int{}
	}
	if r.Retried != p.Retried {
		p.Retried, p.Halted = r.Retried, nil
	}
	members := make(map[string]Member, len(r.Members))
	for _, m := range r.Members {
		members[m.Name] = m
	}
	for _, name := range slices.Sorted(maps.Keys(p.Slots)) {
		if p.follow(r, name, members[name]) {
			delete(p.Slots, name)
		}
	}
	p.forget(r.Members, members[p.Failure.Node])
	for name, t := range p.Slots {
		m := members[name]
		stopped := r.Paused || slices.Contains(p.Halted, t.Change)
		needless := m.wants() != t.Change || (t.Free && m.Report.Fault == "")
		t.Withdrawn = t.Withdrawn || (m.Report.Slot != t.Token() && (stopped || needless))
	}
	p.noteFaults(r)
	r.Members = slices.DeleteFunc(r.Members, Member.left)
	p.noteGood(r.Members)
	p.Blocked = ""
	if !r.Paused {
		p.grant(r)
	}
}

// follow reports whether a turn is over. m is zero if the Node is gone.
func (p *Pool) follow(r Round, name string, m Member) bool {
	t, report := p.Slots[name], m.Report
	begun := report.Slot == t.Token()
	t.seen = cmp.Or(t.seen, r.Now)
	t.down = since(t.down, r.Now, !m.Ready || (begun && report.State != api.Changing && report.Trouble() != ""))
	t.well = since(t.well, r.Now, begun && m.Ready && report.Well())
	fail := func(reason string) bool {
		p.halt(Failure{name, t.Change, reason}, r.Members, report.Change == t.Change)
		return true
	}
	switch isDown := !t.down.IsZero(); {
	case m.Name == "": // one that is only deleted registers again
		return r.Now.Sub(t.down) > silence/4
	case begun && report.Change == t.Change && slices.Contains([]api.State{api.RolledBack, api.Blocked, api.Held}, report.State):
		return fail(report.Error)
	case report.Leaving || m.Stopped || m.Gone:
		return true
	case !begun && t.Withdrawn:
		t.withdrawn = since(t.withdrawn, r.Now, m.Slot == "")
		return m.Slot == "" && r.Now.Sub(t.withdrawn) >= labelTime
	case begun && (report.Change != t.Change || report.State == api.Waiting):
		return true // the document has changed again, or an outage has spoilt the trial
	case !t.well.IsZero() && (t.Free || !t.Canary || r.Now.Sub(t.well) >= rulesOf(r.Members).Soak):
		if !t.Free {
			p.Passed[t.Change]++
		}
		return true
	case t.Free:
		return begun && report.State != api.Changing
	case !begun && isDown: // it has not been touched, and counts as down like any other
		t.Withdrawn = true
	case isDown && r.Now.Sub(t.down) > silence:
		return fail(cmp.Or(report.Trouble(), "it has gone silent in its turn"))
	case r.Now.Sub(t.seen) > turnTime+report.Rules.Drain+rulesOf(r.Members).Soak:
		return fail("it has not come through its turn in time, and is " + string(report.State))
	}
	return false
}

// since returns when something began to hold, or zero if it does not.
func since(began, now time.Time, holds bool) time.Time {
	if !holds {
		return time.Time{}
	}
	return cmp.Or(began, now)
}

// halt stops a change. Unless that is out of date already, it stops all that others wait for too, as
// their documents may differ in something that does not matter.
func (p *Pool) halt(f Failure, members []Member, current bool) {
	if !slices.Contains(p.Halted, f.Change) {
		f.Reason = fmt.Sprintf("%.1000s", f.Reason)
		p.Failure = f
	}
	p.Halted = append(p.Halted, f.Change)
	for _, m := range members {
		if current && m.wants() != "" {
			p.Halted = append(p.Halted, m.wants())
		}
	}
	slices.Sort(p.Halted)
	p.Halted = slices.Compact(p.Halted)
}

// halts reports whether the pool is halted. A node that is down may still ask for a document that has been mended.
func (p *Pool) halts(members []Member) bool {
	up := slices.DeleteFunc(slices.Clone(members), func(m Member) bool { return !m.Ready })
	return len(p.Halted) > 0 && (len(up) == 0 || slices.ContainsFunc(up, func(m Member) bool {
		r := m.Report
		return r.State != api.Settled && (slices.Contains(p.Halted, r.Wants) || slices.Contains(p.Halted, r.Change))
	}))
}

// forget drops what is known of changes that nobody wants any more. failed is the node of the Failure.
func (p *Pool) forget(members []Member, failed Member) {
	wanted := map[string]bool{}
	for _, m := range members {
		wanted[m.Report.Wants] = true
		if m.Report.State != api.Settled {
			wanted[m.Report.Change] = true
		}
	}
	if len(members) > 0 {
		maps.DeleteFunc(p.Passed, func(change string, _ int) bool { return !wanted[change] })
		p.Halted = slices.DeleteFunc(p.Halted, func(change string) bool {
			isNew := change != p.Failure.Change && change == failed.wants() // the others only saw it first
			return !wanted[change] || isNew
		})
	}
	if len(p.Halted) == 0 {
		p.Halted, p.Failure = nil, Failure{}
	}
}

// noteGood takes a document for good once every node that is up has settled on it.
func (p *Pool) noteGood(members []Member) {
	var good api.Document
	for _, m := range members {
		switch r := m.Report; {
		case !m.Ready || r.State == "" || r.State == api.Starting:
		case good.ID != "" && r.Running.ID != good.ID, r.State == api.Changing:
			return
		case r.Fault == "" && len(good.Versions) == 0 && len(r.Running.Versions) <= 16:
			good = r.Running
		}
	}
	sameVersions := good.ID == p.Good.ID && len(good.Versions) == 0
	// A free turn may never be begun, by a node that has died.
	underWay := slices.ContainsFunc(slices.Collect(maps.Values(p.Slots)), func(t *Slot) bool { return !t.Free })
	if good.ID != "" && !underWay && !slices.Contains(p.Halted, good.ID) && !sameVersions {
		p.Good = good
	}
}
