package etcd

import (
	"fmt"
	"slices"
	"strings"

	"nodeagent/internal/backups"
	"nodeagent/internal/etcd/storage"
	"nodeagent/internal/plan"
	"nodeagent/internal/policy"
)

// Member is one entry of etcd's member list.
type Member struct {
	// Name is empty for a member that was added to a running cluster and has not started.
	Name string
	// ClientURLs is empty for any member that has never started.
	PeerURLs, ClientURLs []string
	IsLearner            bool
}

func (m Member) is(host string) bool { return slices.Contains(m.PeerURLs, plan.PeerURL(host)) }

// NewMember is the answer of a master that has no data. Masters of different releases exchange its JSON.
type NewMember struct {
	// Nonce distinguishes the master from another host with the same name.
	Nonce string
	// Members is the master's INITIAL_ETCD_CLUSTER, sorted.
	Members []string
	// PriorCluster describes this master's evidence that the cluster has existed before, if it has any.
	PriorCluster string `json:"Memory,omitempty"`
	// Restore is set if the master has stopped its etcd for a restore. Controls are those in the data that it has.
	Restore  *storage.StagedRestore `json:",omitempty"`
	Controls storage.Controls       `json:",omitzero"`
}

// Answer is what one listed master said. Exactly one of NewMember, Members and Err is set.
type Answer struct {
	Host      string
	NewMember *NewMember
	// Members is the member list of the master's running etcd.
	Members []Member
	// Cluster is that etcd's cluster ID. Superseded is true if a restore has replaced that cluster.
	Cluster    string
	Superseded bool
	// Restored is the value of ETCD_RESTORE that this etcd was last restored for.
	Restored string
	// History has the backups.Mark of each other one-time request that has acted.
	History []string
	Err     error
}

// isVoter reports whether the host runs a member that counts towards the quorum.
func (a Answer) isVoter() bool {
	isOwnLearner := func(m Member) bool { return m.is(a.Host) && m.IsLearner }
	return a.Members != nil && !a.Superseded && !slices.ContainsFunc(a.Members, isOwnLearner)
}

// StartMode is how a master without data starts its etcd.
type StartMode int

// The start modes.
const (
	// Bootstrap starts an empty cluster, together with all other masters.
	Bootstrap StartMode = iota + 1
	// Rejoin joins a running cluster as a new member.
	Rejoin
	// Restore restores this master's snapshot as a cluster of one, which the others then join.
	Restore
)

// Decide returns how self, a master without data, must start its etcd, or the reason why it must wait.
//
// It bootstraps only if every master answers, and none knows of an earlier cluster. Masters do not bootstrap at the
// same instant, so a master that has just done so is no obstacle while it lists the others as not yet started.
func Decide(self string, own NewMember, answers []Answer) (StartMode, error) {
	var withoutData []string
	var silent error
	for _, a := range answers {
		switch {
		case a.Host == self && a.Err != nil:
			return 0, fmt.Errorf("its own name, %s, does not lead to this master: %w", self, a.Err)
		case a.Host == self && (a.NewMember == nil || a.NewMember.Nonce != own.Nonce):
			return 0, fmt.Errorf("another host answers as %s; two masters cannot have one name", self)
		case a.Err != nil && silent == nil:
			silent = own.awaits(a)
		case a.NewMember != nil && !slices.Equal(a.NewMember.Members, own.Members):
			return 0, fmt.Errorf("%s has another INITIAL_ETCD_CLUSTER, %s",
				a.Host, strings.Join(a.NewMember.Members, ","))
		case a.NewMember != nil:
			withoutData = append(withoutData, a.Host)
		}
	}
	for _, a := range answers {
		switch {
		case a.Members == nil, a.Superseded:
		case a.IsAlone():
			return 0, fmt.Errorf("%s has the cluster's data, and lets other masters join once it has verified "+
				"the new INITIAL_ETCD_CLUSTER; see nodeagent status there", a.Host)
		case own.Restore != nil && !a.isRestored(self, *own.Restore):
			return 0, fmt.Errorf("%s still has the data from before the restore; restore there too", a.Host)
		case own.Restore != nil || own.PriorCluster != "" || !isBootstrapping(a.Members, withoutData, own.Members):
			return Rejoin, nil
		}
	}
	if silent != nil {
		return 0, silent
	}
	return decideWithoutData(self, answers)
}

// awaits returns why this master must wait for one that does not answer, or nil if it need not.
func (m NewMember) awaits(silent Answer) error {
	switch {
	case m.Restore == nil:
		return fmt.Errorf("%s does not answer, and may hold the cluster's data: %w", silent.Host, silent.Err)
	case m.Restore.Excludes(silent.Host):
		return nil
	}
	return errSilent(silent)
}

// isRestored reports whether the answer comes from the restored cluster, and not from the one that it replaces.
func (a Answer) isRestored(self string, t storage.StagedRestore) bool {
	acted := a.Restored == t.Request || slices.Contains(a.History, backups.RestoreMark(t.Request))
	return !a.hasRun(self) || (t.Request != "" && acted)
}

// decideWithoutData decides when no master runs etcd. The first master that has a snapshot restores it.
func decideWithoutData(self string, answers []Answer) (StartMode, error) {
	switch holder, err := holderOf(answers); {
	case err != nil:
		return 0, err
	case holder == self:
		return Restore, nil
	case holder != "":
		return 0, fmt.Errorf("%s is restoring the snapshot", holder)
	}
	for _, a := range answers {
		if a.NewMember != nil && a.NewMember.PriorCluster != "" {
			return 0, fmt.Errorf("no master has data, and they do not start an empty cluster, because on %s %s; %s",
				a.Host, a.NewMember.PriorCluster, policy.WaysOut)
		}
	}
	return Bootstrap, nil
}

// isBootstrapping reports whether a member list is that of a cluster which exactly the listed masters bootstrapped,
// and in which none of the masters without data has started yet.
func isBootstrapping(view []Member, withoutData, listed []string) bool {
	return len(view) == len(listed) && !slices.ContainsFunc(listed, func(host string) bool {
		i := slices.IndexFunc(view, func(m Member) bool { return m.is(host) })
		return i < 0 || view[i].Name == "" || (len(view[i].ClientURLs) > 0 && slices.Contains(withoutData, host))
	})
}

// HasQuorumWithout reports whether the other masters have a quorum of their own. If so, a master whose disk came from
// another VM joins as a new member: the disk may be an older copy that lacks writes which the member acknowledged.
func HasQuorumWithout(self string, answers []Answer) bool {
	others := slices.DeleteFunc(slices.Clone(answers), func(a Answer) bool { return a.Host == self || !a.isVoter() })
	return 2*len(others) > len(answers)
}
