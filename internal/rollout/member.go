package rollout

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"nodeagent/internal/api"
)

// Member is a Node, as far as its fleet cares.
type Member struct {
	Name    string
	Created time.Time
	Master  bool
	Ready   bool
	// Minor is the version of its kubelet.
	Minor int
	// TrustedPool is its identity's, and Proven says that it has joined by identity.
	TrustedPool string
	Attested    bool
	// Slot is its TurnLabel.
	Slot string
	// Report is zero if it makes none.
	Report api.Report
	// Stopped and Gone are what the cloud says of the VM of a Node that is not Ready, if it has been asked.
	Stopped, Gone bool
}

// Silent is the pool of the Nodes that say of none.
const Silent = "(no report)"

// Pool returns the one that a Node is in. pools are the records, by name.
func (m Member) Pool(pools map[string]*Pool) string {
	claimed, err := api.ParsePool(m.Report.Pool)
	switch p := pools[claimed]; {
	case m.Master:
		return api.MastersPool
	case m.TrustedPool != "":
		return m.TrustedPool
	case err != nil:
		return Silent
	case p != nil && p.Guarded && (m.Attested || !p.Tokens):
		return claimed + ".unproven"
	}
	return claimed
}

// ByPool sorts members into their pools.
func ByPool(members []Member, pools map[string]*Pool) map[string][]Member {
	all := map[string][]Member{}
	for _, m := range members {
		pool := m.Pool(pools)
		all[pool] = append(all[pool], m)
	}
	return all
}

// down says why a member does not serve, or is "".
func (m Member) down() string {
	switch r := m.Report; {
	case r.Leaving:
		return "leaving"
	case !m.Ready:
		return "not Ready"
	case r.Fault != "":
		return "not healthy"
	case r.State == api.Changing:
		return "changing"
	}
	return ""
}

// left reports whether the cloud has taken it for good, so that it no longer counts.
func (m Member) left() bool { return !m.Ready && (m.Gone || (m.Report.Leaving && !m.Report.Returns)) }

// wants returns the change that it would take a turn for, or "".
func (m Member) wants() string {
	r := m.Report
	if r.Rules.Limit == "" || r.Leaving || !isChange(r.Change) ||
		(r.State != api.Waiting && r.State != api.RolledBack && r.State != api.Blocked) {
		return ""
	}
	return r.Change
}

// isChange keeps a node's word from spoiling a label or the pool's record.
func isChange(id string) bool {
	return id != "" && len(id) <= 32 && strings.Trim(id, "0123456789abcdef.") == "" && id[0] != '.'
}

// some names up to three of some things.
func some(names []string) string {
	const most = 3
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}

func byName(a, b Member) int { return cmp.Compare(a.Name, b.Name) }
