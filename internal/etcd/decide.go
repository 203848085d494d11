package etcd

import (
	"fmt"
	"slices"
	"strings"

	"nodeagent/internal/plan"
	"nodeagent/internal/policy"
)

// Member is one line of etcd's member list.
type Member struct {
	// Name is empty for one that has been added to a running cluster and has not
	// started, and ClientURLs for any that has never started.
	Name                 string
	PeerURLs, ClientURLs []string
	IsLearner            bool
}

func (m Member) is(host string) bool { return slices.Contains(m.PeerURLs, plan.PeerURL(host)) }

// Blank is how a master with no data answers. Masters with different agents share its JSON.
type Blank struct {
	// Nonce tells it from another host of the same name.
	Nonce   string
	Members []string
	// Memory is what shows it that the cluster has existed.
	Memory string `json:",omitempty"`
	// Restore says that it has given up its data for a restore.
	Restore *Ticket `json:",omitempty"`
}

// Answer is what one listed master said. Exactly one of Blank, View and Err is set.
type Answer struct {
	Host  string
	Blank *Blank
	View  []Member
	// Restored is the request that the cluster of that View was last restored at.
	Restored string
	// History has the policy.RestoreMark of each request that acted on that cluster earlier.
	History []string
	Err     error
}

// isVoter reports whether the host runs a member that counts towards the quorum.
func (a Answer) isVoter() bool {
	return a.View != nil && !slices.ContainsFunc(a.View, func(m Member) bool { return m.is(a.Host) && m.IsLearner })
}

// Course is what a blank master is to do.
type Course int

// The courses.
const (
	// Bootstrap an empty cluster, with all the others.
	Bootstrap Course = iota + 1
	// Rejoin a running one as a new member.
	Rejoin
	// Restore its snapshot as a cluster of one, which the others then join.
	Restore
)

// Decide returns the course of the blank master self, or why it must wait.
//
// It founds only if every master answers, and none knows of data that a blank
// one has held. Masters do not found at the same instant, so one that has just
// done so counts, for as long as it lists the blank ones as yet to start.
func Decide(self string, own Blank, answers []Answer) (Course, error) {
	var blanks []string
	var silent error
	for _, a := range answers {
		switch {
		case a.Host == self && a.Err != nil:
			return 0, fmt.Errorf("its own name, %s, does not lead to this master: %w", self, a.Err)
		case a.Host == self && (a.Blank == nil || a.Blank.Nonce != own.Nonce):
			return 0, fmt.Errorf("another host answers as %s; two masters cannot have one name", self)
		case a.Err != nil && silent == nil:
			silent = fmt.Errorf("%s does not answer, and may hold the cluster's data: %w", a.Host, a.Err)
		case a.Blank != nil && !slices.Equal(a.Blank.Members, own.Members):
			return 0, fmt.Errorf("%s has another INITIAL_ETCD_CLUSTER, %s", a.Host, strings.Join(a.Blank.Members, ","))
		case a.Blank != nil:
			blanks = append(blanks, a.Host)
		}
	}
	for _, a := range answers {
		switch {
		case a.View == nil:
		case own.Restore != nil && !a.isRestored(self, *own.Restore):
			return 0, fmt.Errorf("%s still has the data from before the restore; restore there too", a.Host)
		case own.Restore != nil || own.Memory != "" || !awaits(a.View, blanks, own.Members):
			return Rejoin, nil
		}
	}
	if silent != nil {
		return 0, silent
	}
	return amongBlanks(self, answers)
}

// isRestored reports whether a view is of the cluster that a restore has made, and not of the one that it replaces.
func (a Answer) isRestored(self string, t Ticket) bool {
	hasRun := slices.ContainsFunc(a.View, func(m Member) bool { return m.is(self) && m.Name != "" })
	acted := a.Restored == t.Request || slices.Contains(a.History, policy.RestoreMark(t.Request))
	return !hasRun || (t.Request != "" && acted)
}

// amongBlanks decides where no master has data. The first that has a snapshot restores it.
func amongBlanks(self string, answers []Answer) (Course, error) {
	var holder *Answer
	var waits error
	for _, a := range answers {
		switch b := a.Blank; {
		case b == nil:
		case b.Restore == nil && b.Memory != "":
			waits = fmt.Errorf("no master has data, and they do not found an empty cluster, since on %s %s; %s",
				a.Host, b.Memory, policy.WaysOut)
		case b.Restore == nil:
		case b.Restore.Snapshot == "":
			waits = fmt.Errorf("no master has the snapshot of %s", b.Restore.Request)
		case holder == nil:
			holder = &a
		case holder.Blank.Restore.Snapshot != b.Restore.Snapshot:
			return 0, fmt.Errorf("%s and %s restore different snapshots; run restore again with the same",
				holder.Host, a.Host)
		}
	}
	switch {
	case holder == nil:
		return Bootstrap, waits
	case holder.Host != self:
		return 0, fmt.Errorf("%s is restoring the snapshot", holder.Host)
	}
	return Restore, nil
}

// awaits reports whether a view is that of a cluster which was founded by
// exactly the listed masters, and in which the blank ones have yet to start.
func awaits(view []Member, blanks, listed []string) bool {
	return len(view) == len(listed) && !slices.ContainsFunc(listed, func(host string) bool {
		i := slices.IndexFunc(view, func(m Member) bool { return m.is(host) })
		return i < 0 || view[i].Name == "" || (len(view[i].ClientURLs) > 0 && slices.Contains(blanks, host))
	})
}

// GoesOnWithout reports whether the other masters have a majority of their own. Then one whose disk has come from
// another VM joins anew: if that is an older copy, it has acknowledged writes that it no longer remembers.
func GoesOnWithout(self string, answers []Answer) bool {
	others := slices.DeleteFunc(slices.Clone(answers), func(a Answer) bool { return a.Host == self || !a.isVoter() })
	return 2*len(others) > len(answers)
}
