package cloud

import (
	"fmt"
	"net/netip"
	"time"
)

// AttestationLifetime is for how long a VM's evidence of who it is counts, either way of the master's clock.
const AttestationLifetime = 5 * time.Minute

// IdentityForm is how a cloud names what its VMs act as.
type IdentityForm struct {
	// Kind completes "is not ...", and Example is one.
	Kind, Example string
	// Canonical returns the one spelling by which an identity is compared, or "" if the text is none.
	Canonical func(string) string
}

// Caller is who a cloud says that some evidence is from.
type Caller struct {
	// Identity is canonical.
	Identity string
	Ref
}

// Ref names a VM.
type Ref struct {
	ProviderID string
	// ID tells it from an earlier or later one with that providerID. Without it any of them is meant.
	ID string
}

// VM is what a cloud's API says of one.
type VM struct {
	Ref
	// Name is the one that its Node must have, and Hostnames are all that the cloud has given it.
	Name      string
	Hostnames []string
	Addresses []netip.Addr
	// State is in the cloud's words.
	State   string
	Running bool
}

// Found is the answer about one providerID. It is zero if there is no such VM, or none that can ever run again.
type Found struct {
	VM
	Err error
}

// Is reports whether the VM that was found is the one that is meant.
func (f Found) Is(ref Ref) bool { return f.ID != "" && (ref.ID == "" || ref.ID == f.ID) }

// Refusal is a no that does not come of an outage.
type Refusal struct {
	// Reason is one of a few words, which an Event has too.
	Reason string
	// Message has the cause and the fix. Anyone may be told it.
	Message string
}

func (r *Refusal) Error() string { return r.Message }

// Refuse returns a Refusal.
func Refuse(reason, format string, args ...any) error {
	return &Refusal{reason, fmt.Sprintf(format, args...)}
}

// The reasons.
const (
	BadAttestation     = "BadEvidence"
	ExpiredAttestation = "ExpiredEvidence"
	OtherCluster       = "OtherCluster"
	OtherAccount       = "OtherAccount"
	WrongSession       = "WrongSession"
	NotListed          = "NotListed"
	UnknownInstance    = "UnknownInstance"
	NotRunning         = "NotRunning"
	WrongName          = "WrongName"
	NameInUse          = "NameInUse"
	MastersName        = "MastersName"
	NotItsAddress      = "NotItsAddress"
)

// CheckAge refuses evidence that was not made just now.
func CheckAge(made, now time.Time) error {
	if now.Sub(made).Abs() <= AttestationLifetime {
		return nil
	}
	return Refuse(ExpiredAttestation, "the evidence has expired, or is dated ahead: it counts for %s from %s; "+
		"check the clocks of the node and the masters", AttestationLifetime, made.UTC().Format(time.RFC3339))
}
