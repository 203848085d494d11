package state

import (
	"encoding/json"
	"slices"

	"nodeagent/internal/plan"
)

// Records beside the state.
const (
	// ServedPath is a copy of the lineage. It is on the boot disk, so it outlasts a master disk that is lost.
	ServedPath = plan.StateDir + "/served.json"
	// RegistrationPath is written whenever the Node is cordoned, which needs no lock.
	RegistrationPath = plan.StateDir + "/node.json"
)

// ClusterIdentity says which cluster a master's data belongs to. It is stored with the data's keys.
type ClusterIdentity struct {
	// Identity is the VM that last served the data.
	Identity
	// Authorities are all that it has been served under. The first release recorded none.
	Authorities []string `json:"authorities,omitempty"`
	// Invariants are those on which it was last served.
	Invariants Invariants `json:"terms,omitzero"`
	// Forced is the state's, which a new VM would otherwise not know.
	Forced string `json:"forced,omitempty"`
}

// Invariants is plan.Terms as it is stored.
type Invariants struct {
	Authority     string            `json:"authority,omitempty"`
	Trusted       []string          `json:"trusted,omitempty"`
	Services      []string          `json:"services,omitempty"`
	Pods          []string          `json:"pods,omitempty"`
	Names         []string          `json:"names,omitempty"`
	Port          string            `json:"port,omitempty"`
	Issuers       []string          `json:"issuers,omitempty"`
	AccountKeys   []string          `json:"accountKeys,omitempty"`
	ProxyTokens   []string          `json:"proxyTokens,omitempty"`
	Identities    bool              `json:"identities,omitempty"`
	EtcdServers   []string          `json:"etcdServers,omitempty"`
	EtcdAuthority string            `json:"etcdAuthority,omitempty"`
	Flags         map[string]string `json:"flags,omitempty"`
}

// Serving returns the lineage once a VM serves the data on some terms. Those
// on trial may yet be taken back, but for the credentials, which a rollback keeps.
func (l ClusterIdentity) Serving(st *State, terms plan.Invariants) ClusterIdentity {
	l.Identity, l.Forced = st.Identity, st.Forced
	if !slices.Contains(l.Authorities, terms.Authority) {
		l.Authorities = append(slices.Clip(l.Authorities), terms.Authority)
	}
	if st.Verification == nil {
		if len(terms.Pods) == 0 { // the nodes keep the ranges that they were given
			terms.Pods = l.Invariants.Pods
		}
		l.Invariants = Invariants(terms)
	}
	l.Invariants.AccountKeys = terms.AccountKeys
	return l
}

// File returns the lineage as it is stored at a path.
func (l ClusterIdentity) File(path string) plan.File { return encode(path, l) }

// ParseClusterIdentity reads a stored lineage. One that is absent or damaged says nothing.
func ParseClusterIdentity(data []byte) (l ClusterIdentity) {
	if json.Unmarshal(data, &l) != nil {
		return ClusterIdentity{}
	}
	return l
}

// Registration is what is remembered of this host's Node.
type Registration struct {
	// UID is that of the Node which Cordoned was seen on.
	UID      string `json:"uid,omitempty"`
	Cordoned bool   `json:"cordoned,omitempty"`
}

// File returns the registration as it is stored.
func (r Registration) File() plan.File { return encode(RegistrationPath, r) }

// ParseRegistration reads a stored registration. One that is absent or damaged says nothing.
func ParseRegistration(data []byte) (r Registration) {
	if json.Unmarshal(data, &r) != nil {
		return Registration{}
	}
	return r
}
