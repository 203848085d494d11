package etcd

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"nodeagent/internal/backups"
	"nodeagent/internal/etcd/storage"
	"nodeagent/internal/plan"
)

// view reads members as HOST for a bootstrap member that has not started, HOST+ for one
// that has, HOST? for one that was added later, and HOST~ for a learner.
func view(text string) Answer {
	var a Answer
	for word := range strings.FieldsSeq(text) {
		m := Member{Name: plan.MemberName(word[:1]), PeerURLs: []string{plan.PeerURL(word[:1])}}
		switch word[1:] {
		case "+":
			m.ClientURLs = []string{plan.ClientURL(word[:1])}
		case "?":
			m.Name = ""
		case "~":
			m.IsLearner = true
		}
		a.Members = append(a.Members, m)
	}
	return a
}

func TestDecide(t *testing.T) {
	own := NewMember{Nonce: "mine", Members: []string{"a", "b", "c"}}
	me, empty := Answer{NewMember: &own}, Answer{NewMember: &NewMember{Nonce: "other", Members: own.Members}}
	silent := Answer{Err: errors.New("refused")}
	for name, c := range map[string]struct {
		answers [3]Answer
		want    StartMode
		why     string
	}{
		"all have no data":                    {[3]Answer{me, empty, empty}, Bootstrap, ""},
		"one has just bootstrapped":           {[3]Answer{me, view("a b c"), empty}, Bootstrap, ""},
		"the others are running":              {[3]Answer{me, view("a b+ c+"), view("a b+ c+")}, Bootstrap, ""},
		"a majority without data":             {[3]Answer{me, empty, silent}, 0, "c does not answer"},
		"the silent one may know more":        {[3]Answer{me, view("a b c"), silent}, 0, "c does not answer"},
		"it has lost its disk":                {[3]Answer{me, view("a+ b+ c+"), silent}, Rejoin, ""},
		"one view is stale":                   {[3]Answer{me, view("a b c"), view("a+ b c+")}, Rejoin, ""},
		"the other new one has lost its disk": {[3]Answer{me, empty, view("a b+ c+")}, Rejoin, ""},
		"it was removed":                      {[3]Answer{me, view("b+ c+"), view("b+ c+")}, Rejoin, ""},
		"it was added and did not start":      {[3]Answer{me, view("a? b+ c+"), view("a? b+ c+")}, Rejoin, ""},
		"it replaces another name":            {[3]Answer{me, view("d b+ c+"), view("d b+ c+")}, Rejoin, ""},
		"its twin lives": {[3]Answer{view("a+ b+ c+"), view("a+ b+ c+"), silent}, 0,
			"another host answers as a"},
		"its twin has no data": {[3]Answer{empty, empty, empty}, 0, "another host answers as a"},
		"its name leads nowhere": {[3]Answer{silent, view("a+ b+ c+"), view("a+ b+ c+")}, 0,
			"does not lead to this master"},
		"a single master is not open yet": {
			[3]Answer{me, {Members: []Member{{PeerURLs: []string{plan.PeerURL(plan.Loopback)}}}}, empty}, 0,
			"once it has verified",
		},
		"a single master has opened":    {[3]Answer{me, view("b+"), empty}, Rejoin, ""},
		"the first silent one is named": {[3]Answer{me, silent, silent}, 0, "b does not answer"},
		"there are more members":        {[3]Answer{me, view("a b+ c+ d+"), view("a b+ c+ d+")}, Rejoin, ""},
		"the lists differ": {[3]Answer{me, empty, {NewMember: &NewMember{Members: []string{"a", "c"}}}}, 0,
			"c has another INITIAL_ETCD_CLUSTER"},
	} {
		for i, host := range own.Members {
			c.answers[i].Host = host
		}
		got, err := Decide("a", own, c.answers[:])
		if (err == nil) != (c.why == "") || !strings.Contains(fmt.Sprint(err), c.why) || (err == nil && got != c.want) {
			t.Errorf("%s: got %d, %v", name, got, err)
		}
	}
}

func TestDecideOnARestore(t *testing.T) {
	hosts := []string{"a", "b", "c"}
	noData := func(memory string, restore *storage.StagedRestore) Answer {
		return Answer{NewMember: &NewMember{Members: hosts, PriorCluster: memory, Restore: restore}}
	}
	empty, remembers := noData("", nil), noData("it has snapshots", nil)
	holds, other := noData("", &storage.StagedRestore{Snapshot: "1"}), noData("", &storage.StagedRestore{Snapshot: "2"})
	asked, old, done := noData("", &storage.StagedRestore{Request: "/x"}), view("a+ b+ c+"), view("a+ b+ c+")
	done.Restored = "/x"
	fresh, earlier, both := view("a+ b c+"), view("a+ b+ c+"), noData("it has snapshots", holds.NewMember.Restore)
	fresh.Restored, earlier.History = "/x", []string{backups.RestoreMark("/x")}
	// This master is b.
	for name, c := range map[string]struct {
		answers [3]Answer
		want    StartMode
		why     string
	}{
		"one remembers":                {[3]Answer{empty, empty, remembers}, 0, "because on c it has snapshots"},
		"it remembers, and others run": {[3]Answer{view("a+ b c+"), remembers, view("a+ b c+")}, Rejoin, ""},
		"it has the snapshot":          {[3]Answer{remembers, holds, holds}, Restore, ""},
		"the first goes first":         {[3]Answer{holds, holds, empty}, 0, "a is restoring"},
		"a new one waits for that":     {[3]Answer{empty, empty, holds}, 0, "c is restoring"},
		"the snapshots differ":         {[3]Answer{empty, holds, other}, 0, "different snapshots"},
		"none has it":                  {[3]Answer{asked, asked, empty}, 0, "no master has the snapshot"},
		"one is silent":                {[3]Answer{empty, holds, {Err: errors.New("refused")}}, 0, "c does not answer"},
		"one has the old data":         {[3]Answer{empty, holds, old}, 0, "c still has the data"},
		"the first has restored":       {[3]Answer{view("a+"), holds, holds}, Rejoin, ""},
		"it was added to that":         {[3]Answer{view("a+ b?"), asked, asked}, Rejoin, ""},
		"the request is an old one":    {[3]Answer{done, asked, done}, Rejoin, ""},
		"it has not started there":     {[3]Answer{fresh, asked, fresh}, Rejoin, ""},
		"an earlier request":           {[3]Answer{earlier, asked, earlier}, Rejoin, ""},
		"it remembers, and restores":   {[3]Answer{empty, both, empty}, Restore, ""},
		"the request is a new one":     {[3]Answer{old, asked, old}, 0, "a still has the data"},
	} {
		for i, host := range hosts {
			c.answers[i].Host = host
		}
		got, err := Decide("b", *c.answers[1].NewMember, c.answers[:])
		if (err == nil) != (c.why == "") || !strings.Contains(fmt.Sprint(err), c.why) || (err == nil && got != c.want) {
			t.Errorf("%s: got %d, %v", name, got, err)
		}
	}
}

func TestHasQuorumWithout(t *testing.T) {
	all, learning, silent := view("a+ b+ c+"), view("a+ b+ c~"), Answer{Err: errors.New("refused")}
	for name, c := range map[string]struct {
		answers []Answer
		want    bool
	}{
		"both others run":      {[]Answer{silent, all, all}, true},
		"one other runs":       {[]Answer{all, all, silent}, false},
		"one has no data":      {[]Answer{silent, all, {NewMember: &NewMember{}}}, false},
		"another is a learner": {[]Answer{silent, view("a+ b+ c+ d~"), all}, true},
		"one is a learner":     {[]Answer{silent, learning, learning}, false},
		"half is no majority":  {[]Answer{silent, view("a+ b+")}, false},
	} {
		for i := range c.answers {
			c.answers[i].Host = "abc"[i : i+1]
		}
		if got := HasQuorumWithout("a", c.answers); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestTheJSONBetweenMastersIsThatOfEarlierReleases(t *testing.T) {
	const text = `{"Nonce":"n","Members":["a"],"Memory":"m","Restore":{"Request":"r","Snapshot":"s"}}`
	want := NewMember{
		Nonce:        "n",
		Members:      []string{"a"},
		PriorCluster: "m",
		Restore:      &storage.StagedRestore{Request: "r", Snapshot: "s"},
	}
	var read NewMember
	written, err := json.Marshal(want)
	must(t, errors.Join(err, json.Unmarshal([]byte(text), &read)))
	if string(written) != text || !reflect.DeepEqual(read, want) {
		t.Errorf("wrote %s, and read %+v", written, read)
	}
}
