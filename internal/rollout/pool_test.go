package rollout_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"nodeagent/internal/api"
	"nodeagent/internal/rollout"
)

const (
	// longEnough outlasts every timeout of a rollout.
	longEnough = 15 * time.Minute
	soak       = time.Minute
	verifyTime = 10 * time.Second
)

// pool is a record, and nodes that do as their agents would.
type pool struct {
	*testing.T
	rollout.Pool
	round rollout.Round
	// bad is the document that fails verification.
	bad   string
	began map[string]time.Time
	// started lists the nodes that have begun a change, in order, and waves the sizes of the groups in which they have.
	started []string
	waves   []int
}

func newPool(t *testing.T, size int, limit api.Limit) *pool {
	p := &pool{T: t, round: rollout.Round{Now: time.Unix(1e9, 0)}, began: map[string]time.Time{}, bad: "bad"}
	for i := range size {
		p.round.Members = append(p.round.Members, rollout.Member{
			Name: fmt.Sprintf("n%04d", i), Ready: true, Minor: 33, Report: api.Report{
				Pool: "web", State: api.Settled, Running: api.Document{ID: "0", Versions: []string{"1"}},
				Wants: "0",
				Rules: api.Rules{Limit: limit, Soak: soak},
			},
		})
	}
	p.pass(time.Second)
	return p
}

func (p *pool) node(i int) *rollout.Member { return &p.round.Members[i] }

func (p *pool) publish(document string) {
	for i := range p.round.Members {
		r := &p.node(i).Report
		if r.Wants, r.State = document, api.Settled; r.Running.ID != document {
			r.Change, r.State = document, api.Waiting
		}
	}
}

func (p *pool) pass(d time.Duration) {
	for end := p.round.Now.Add(d); p.round.Now.Before(end); {
		p.round.Now = p.round.Now.Add(time.Second)
		p.Advance(p.round)
		before := len(p.started)
		for i := range p.round.Members {
			p.act(p.node(i))
		}
		if len(p.started) > before {
			p.waves = append(p.waves, len(p.started)-before)
		}
	}
}

func (p *pool) act(m *rollout.Member) {
	r := &m.Report
	switch m.Slot = p.Label(m.Name); {
	case !m.Ready:
	case rollout.Permits(m.Slot, r.Change) && m.Slot != r.Slot:
		r.Slot, r.State, p.began[m.Name] = m.Slot, api.Changing, p.round.Now
		p.started = append(p.started, m.Name)
	case r.State != api.Changing || p.round.Now.Sub(p.began[m.Name]) < verifyTime:
	case r.Change == p.bad:
		r.State, r.Error = api.RolledBack, "the kubelet crashes"
	default:
		r.State, r.Running.ID, r.Fault = api.Settled, r.Change, ""
	}
}

func (p *pool) summary() rollout.Summary {
	return rollout.Summarise(p.round.Members, map[string]*rollout.Pool{"web": &p.Pool}, nil)
}

func (p *pool) equal(what string, got, want any) {
	p.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		p.Fatalf("%s: got %v, want %v\n%s", what, got, want, p.summary().Text())
	}
}

func (p *pool) shows(wants ...string) {
	p.Helper()
	for _, want := range wants {
		p.equal("whether it says "+want, strings.Contains(p.summary().Text(), want), true)
	}
}

func TestACanaryGoesFirstAndTheWavesGrowToTheLimit(t *testing.T) {
	p := newPool(t, 50, "20%")
	p.publish("1")
	p.pass(soak)
	p.equal("the nodes started during the soak", p.started, "[n0000]")
	p.shows("the canary, n0000")
	p.pass(10 * time.Minute)
	p.equal("the waves", p.waves, "[1 2 4 8 10 10 10 5]")
	p.equal("the end", []any{p.summary().Converged, p.Good.ID}, "[true 1]")
}

func TestNodesThatAreDownCountTowardsTheLimit(t *testing.T) {
	p := newPool(t, 6, "2")
	p.node(4).Ready, p.node(5).Ready = false, false
	p.publish("1")
	p.pass(longEnough)
	p.equal("the nodes started", p.started, "[]")
	p.shows("at most 2 may be unavailable: n0004 (not Ready), n0005 (not Ready)")
	p.node(5).Gone = true
	p.pass(longEnough)
	p.equal("the waves", p.waves, "[1 1 1 1]")
}

func TestAnUnhealthyNodeNeedsNoSlotUnlessThePoolIsHalted(t *testing.T) {
	p := newPool(t, 4, "1")
	p.node(3).Report.Fault = "no pod starts"
	p.pass(2 * time.Minute)
	p.publish("1")
	p.pass(verifyTime)
	p.equal("the first nodes started", p.started, "[n0003]")
	p.pass(soak)
	p.equal("the nodes started, as it is no canary", p.started, "[n0003 n0000]")

	p.pass(longEnough)
	p.started = nil
	p.publish(p.bad)
	p.pass(time.Minute)
	p.node(3).Report.Fault = "no pod starts"
	p.pass(longEnough)
	p.equal("the nodes started of a bad document", p.started, "[n0000]")
}

func TestANodeThatDiesWithAFreeSlotKeepsNoDocumentFromBeingGood(t *testing.T) {
	p := newPool(t, 4, "2")
	p.node(3).Report.Fault, p.node(3).Ready = "no pod starts", false
	p.pass(2 * time.Minute)
	p.publish("1")
	p.pass(longEnough)
	p.equal("the slots, and the good document", []any{len(p.Slots), p.Good.ID}, "[1 1]")
}

func TestAnOutageFreesNoNodeFromItsSlot(t *testing.T) {
	p := newPool(t, 4, "1")
	p.publish(p.bad)
	set := func(ready bool, fault string) {
		for i := range p.round.Members {
			p.node(i).Ready, p.node(i).Report.Fault = ready, fault
		}
	}
	set(false, "")
	p.pass(longEnough)
	p.shows("the remaining nodes are down: n0000 (not Ready)")
	set(true, "the Node is not Ready") // as a check finds it when the outage has just ended
	p.pass(time.Minute)
	set(true, "")
	p.pass(longEnough)
	p.equal("the nodes started", p.started, "[n0000]")
}

func TestDocumentsThatDifferHaveOneCanaryAtATime(t *testing.T) {
	p := newPool(t, 4, "100%")
	p.publish(p.bad)
	p.node(1).Report.Wants, p.node(1).Report.Change = "2", "2"
	p.pass(longEnough)
	p.equal("the nodes started", p.started, "[n0000]")
}

func TestANodeInMaintenanceCountsAsDown(t *testing.T) {
	p := newPool(t, 3, "1")
	away := p.node(2)
	away.Ready, away.Report.Leaving, away.Report.Returns = false, true, true
	p.publish("1")
	p.pass(longEnough)
	p.equal("the nodes started", p.started, "[]")
}

func TestASilentCanaryDoesNotHaltTheNextDocument(t *testing.T) {
	p := newPool(t, 3, "2")
	p.publish("1")
	p.pass(2 * time.Second)
	p.node(0).Ready = false
	p.pass(longEnough)
	p.shows("halted")
	last := p.node(0).Report
	p.publish("2")
	p.node(0).Report = last
	p.pass(longEnough)
	p.equal("the end", []any{p.started, p.summary().Stuck()}, "[[n0000 n0001 n0002] false]")
}

func TestABadDocumentCostsOneNode(t *testing.T) {
	p := newPool(t, 20, "100%")
	p.publish(p.bad)
	p.pass(10 * time.Minute)
	p.equal("the nodes started", p.started, "[n0000]")
	p.shows("halted", "n0000: the kubelet crashes")
	good, needed := p.Fallback(p.bad)
	p.equal("what a new VM runs", []any{good.ID, needed, p.summary().Stuck()}, "[0 true true]")

	p.round.Members = p.round.Members[1:] // an autoscaler takes the canary
	p.pass(10 * time.Minute)
	p.round.Retried = "again"
	p.pass(10 * time.Minute)
	p.equal("the nodes started after a retry", p.started, "[n0000 n0001]")
	p.publish("2")
	p.pass(10 * time.Minute)
	p.equal("whether a new document goes on", p.summary().Converged, true)
}

func TestASilentCanaryFailsUnlessTheCloudTookIt(t *testing.T) {
	for fate, want := range map[string]int{"silent": 1, "gone": 3, "leaving": 3, "deleted": 3} {
		p := newPool(t, 3, "1")
		p.publish("1")
		p.pass(2 * time.Second)
		canary := p.node(0)
		canary.Ready, canary.Gone, canary.Report.Leaving = false, fate == "gone", fate == "leaving"
		if fate == "deleted" {
			p.round.Members = p.round.Members[1:]
		}
		p.pass(longEnough)
		p.equal("the nodes started after a canary that is "+fate, []any{len(p.started), len(p.Halted) > 0},
			[]any{want, want == 1})
	}
}

func TestACanaryMustStayHealthy(t *testing.T) {
	p := newPool(t, 3, "3")
	p.publish("1")
	p.pass(verifyTime + soak/2)
	p.node(0).Report.Fault = "no pod starts"
	p.pass(longEnough)
	p.equal("the nodes started", p.started, "[n0000]")
	p.shows("halted", "no pod starts")
}

func TestTheStrictestLimitHolds(t *testing.T) {
	p := newPool(t, 6, "100%")
	p.node(5).Report.Rules.Limit = "1"
	p.publish("1")
	p.pass(longEnough)
	p.equal("the waves", p.waves, "[1 1 1 1 1 1]")
}

func TestAPauseAndAnotherMasterLoseNothing(t *testing.T) {
	p := newPool(t, 8, "2")
	p.publish("1")
	for range 20 {
		p.pass(soak + 2*verifyTime)
		stored, _ := json.Marshal(p.Pool)
		p.Pool = rollout.Pool{}
		p.equal("reading the record", json.Unmarshal(stored, &p.Pool), nil)
		before := len(p.started)
		p.round.Paused = true
		p.pass(time.Second)
		p.equal("the nodes started in a pause", len(p.started), before)
		p.round.Paused = false
	}
	p.equal("the end", []any{len(p.started), slices.Max(p.waves), p.summary().Converged}, "[8 2 true]")
}

func TestMastersGoFirst(t *testing.T) {
	p := newPool(t, 1, "1")
	p.round.Masters = []rollout.Member{{Name: "m1", Ready: true, Minor: 34}, {Name: "m2", Minor: 33}}
	p.node(0).Report.Minor = 34
	p.publish("1")
	p.pass(longEnough)
	p.shows("the masters must have Kubernetes 1.34 first: m2")
	p.round.Masters[1].Minor = 34
	p.pass(time.Second)
	p.equal("the nodes started", p.started, "[n0000]")
}

func TestANodeCannotEnterAnotherIdentitysPool(t *testing.T) {
	claim := api.Report{Pool: "vault"}
	pools := rollout.ByPool([]rollout.Member{
		{Report: claim, Attested: true, TrustedPool: "web"}, {Report: claim, Attested: true},
		{Report: api.Report{Pool: api.MastersPool}},
	}, map[string]*rollout.Pool{"vault": {Guarded: true, Tokens: true}})
	if got := fmt.Sprint(slices.Sorted(maps.Keys(pools))); got != "[(no report) vault.unproven web]" {
		t.Error(got)
	}
}

func TestFiveThousandNodesFitOneScreen(t *testing.T) {
	p := newPool(t, 5000, "10%")
	p.publish("1")
	for i := range p.round.Members {
		r := &p.node(i).Report
		r.Pool, r.Image, r.Fault = fmt.Sprint("pool-", i%80), fmt.Sprint("ami-", i), "\x1b[2J\nit fails"
	}
	text := p.summary().Text()
	if strings.Count(text, "\n") > 40 || strings.Contains(text, "\x1b") || !strings.Contains(text, "80 pools") {
		t.Error(text)
	}
}
