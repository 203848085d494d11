package etcd

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"nodeagent/internal/render/master"
)

// member is one line of etcd's member list.
type member struct {
	ID json.Number
	// Name is empty for one that has been added to a running cluster and has not
	// started, and ClientURLs for any that has never started.
	Name                 string
	PeerURLs, ClientURLs []string
}

func (m member) is(host string) bool { return slices.Contains(m.PeerURLs, master.PeerURL(host)) }

// blank is how a master with no data answers.
type blank struct {
	// Nonce tells it from another host of the same name.
	Nonce   string
	Members []string
}

// answer is what one listed master said. Exactly one of its last three is set.
type answer struct {
	host  string
	blank *blank
	view  []member
	err   error
}

// course is what a blank master is to do.
type course int

const (
	found course = iota + 1
	rejoin
)

// decide returns the course of the blank master self, or why it must wait.
//
// It founds only if every master answers, and none knows of data that a blank
// one has held. Masters do not found at the same instant, so one that has just
// done so counts, for as long as it lists the blank ones as yet to start.
func decide(self string, own blank, answers []answer) (course, error) {
	var blanks []string
	var silent error
	for _, a := range answers {
		switch {
		case a.host == self && a.err != nil:
			return 0, fmt.Errorf("its own name, %s, does not lead to this master: %w", self, a.err)
		case a.host == self && (a.blank == nil || a.blank.Nonce != own.Nonce):
			return 0, fmt.Errorf("another host answers as %s; two masters cannot have one name", self)
		case a.err != nil && silent == nil:
			silent = fmt.Errorf("%s does not answer, and may hold the cluster's data: %w", a.host, a.err)
		case a.blank != nil && !slices.Equal(a.blank.Members, own.Members):
			return 0, fmt.Errorf("%s has another INITIAL_ETCD_CLUSTER, %s", a.host, strings.Join(a.blank.Members, ","))
		case a.blank != nil:
			blanks = append(blanks, a.host)
		}
	}
	for _, a := range answers {
		if a.view != nil && !awaits(a.view, blanks, own.Members) {
			return rejoin, nil
		}
	}
	return found, silent
}

// awaits reports whether a view is that of a cluster which was founded by
// exactly the listed masters, and in which the blank ones have yet to start.
func awaits(view []member, blanks, listed []string) bool {
	return len(view) == len(listed) && !slices.ContainsFunc(listed, func(host string) bool {
		i := slices.IndexFunc(view, func(m member) bool { return m.is(host) })
		return i < 0 || view[i].Name == "" || (len(view[i].ClientURLs) > 0 && slices.Contains(blanks, host))
	})
}
