package rollout

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"nodeagent/internal/api"
)

func TestTheSummaryOfAPool(t *testing.T) {
	halted := Pool{Halted: []string{"d1"}, Failure: Failure{"z", "d1", "the first"}}
	const noSlot, noReport = "the masters have not granted a rollout slot yet", "it does not report its status"
	for name, c := range map[string]struct {
		nodes            string
		record           Pool
		paused, stuck    bool
		rollout, failure string
		blocked          string
	}{
		"converged": {nodes: "settled settled", rollout: "converged"},
		"a slot is held": {nodes: "settled -", record: Pool{Slots: map[string]*Slot{"a": {}}},
			rollout: "under way"},
		"still soaking":     {nodes: "settled", record: Pool{Slots: map[string]*Slot{"a": {}}}, rollout: "under way"},
		"no controller":     {nodes: "- settled", rollout: "under way", blocked: noSlot},
		"blocked":           {nodes: "-", record: Pool{Blocked: "why"}, rollout: "under way", blocked: "why"},
		"paused":            {nodes: "settled", paused: true, rollout: "paused"},
		"paused, unstaged":  {nodes: "settled+unstaged", paused: true, rollout: "converged"},
		"paused masters":    {nodes: "settled+master", paused: true, rollout: "paused"},
		"halted":            {"rolledback", halted, false, true, "halted", "the first", ""},
		"halted, paused":    {"image", halted, true, true, "halted, and paused", "the first", ""},
		"halted, all down":  {"settled+down", halted, false, true, "halted", "the first", ""},
		"halted image":      {"image", Pool{Halted: []string{"d1.ab"}}, false, true, "halted", "", ""},
		"halted, but fixed": {"down d2+changing", halted, false, false, "under way", "its Node is not Ready", noSlot},
		"halted, but run":   {"settled", halted, false, false, "converged", "", ""},
		"invalid":           {nodes: "invalid", stuck: true, rollout: "not converged", failure: "bad input"},
		"failed, unstaged": {nodes: "rolledback+unstaged", stuck: true, rollout: "not converged",
			failure: "crashes"},
		"a master is blocked": {nodes: "blocked+master", stuck: true, rollout: "not converged", failure: "a PDB"},
		"being retried":       {nodes: "rolledback", rollout: "not converged", failure: "crashes", blocked: noSlot},
		"the first problem":   {nodes: "settled+unread settled+fault", rollout: "not converged", failure: "no bucket"},
		"unread":              {nodes: "settled+unread settled", rollout: "not converged", failure: "no bucket"},
		"leaving":             {nodes: "settled+leaving", rollout: "not converged", failure: "it is leaving: spot"},
		"not Ready":           {nodes: "settled+down", rollout: "not converged", failure: "its Node is not Ready"},
		"restarting":          {nodes: "changing+down starting+down", rollout: "under way"},
		"no report":           {nodes: "silent", rollout: "not converged", failure: noReport},
	} {
		controls := api.Controls{"pause": fmt.Sprint(c.paused)}
		s := Summarise(members("1", c.nodes), map[string]*Pool{"web": &c.record}, controls)
		p := s.Pools[0]
		failure, _, _ := strings.Cut(p.Failure.Reason, ",")
		equal(t, name, []any{p.rollout(), failure, p.Blocked, s.Stuck()},
			[]any{c.rollout, c.failure, c.blocked, c.stuck})
	}
}

func TestAFleetConvergesOnlyIfItHasPoolsAndAllDo(t *testing.T) {
	s := Summarise(members("1", "- settled+master"), nil, nil)
	for pool, want := range map[string]bool{"": false, "web": false, "masters": true, "unknown": false} {
		equal(t, pool, s.Only(pool).Converged, want)
	}
}

func TestTheTextOfASummary(t *testing.T) {
	all := members("1", "settled+master settled - changing rolledback leaving+down+held silent")
	all[2].Report.Image, all[2].Created = "ami-2", epoch.Add(time.Hour)
	all[0], all[6] = all[6], all[0]
	all[1], all[5] = all[5], all[1]
	pools := map[string]*Pool{"web": {Blocked: "why"}}
	equal(t, "the text", Summarise(all, pools, nil).Text(), ``+
		`POOL         NODES  READY  SETTLED  WAITING  CHANGING  ROLLED BACK  OTHER  ROLLOUT
masters      1      1      1        0        0         0            0      converged
(no report)  1      1      0        0        0         0            1      not converged
web          5      4      1        1        1         1            1      under way

(no report): g: it does not report its status, because its agent is older or is not installed
web: e: crashes
web: next wave: why
web: documents: 4 on d0, 1 on d1; wanted: d1
web: Changing d; RolledBack e; Held f; Waiting c
web: interruptions: f (spot)
web: images: 4 on ami-1, 1 on ami-2; not on the newest node's: b, d, e and 1 more
masters: documents: 1 on d1
`)
}

func TestTheWorstPoolAndTheCommonestDocumentComeFirst(t *testing.T) {
	var got []int
	for _, p := range []PoolSummary{{Converged: true}, {}, {Failure: Failure{Node: "a"}}, {Halted: true}} {
		got = append(got, p.urgency())
	}
	equal(t, "urgency", got, []int{0, 1, 2, 3})
	equal(t, "tally", tally(map[string]int{"a": 1, "b": 5, "c": 1}), "5 on b, 1 on a, 1 on c")
}

func TestALongSummaryKeepsThePoolsThatNeedAttention(t *testing.T) {
	for _, c := range []struct {
		pools, traits string
		size          int
		first         string
		cut           bool
	}{
		{"twelve pools", "settled", 12, "a ", false},
		{"thirteen pools", "settled", 13, "m ", true},
		{"eighteen details", "changing", 9, "a ", false},
		{"twenty details", "changing", 10, "a ", true},
	} {
		all := members("1", strings.Repeat(c.traits+" ", c.size-1)+"changing")
		for i := range all {
			all[i].Report.Pool = all[i].Name
		}
		text := Summarise(all, nil, nil).Text()
		equal(t, c.pools, []any{strings.Split(text, "\n")[1][:2], strings.Contains(text, "are not shown")},
			[]any{c.first, c.cut})
	}
}
