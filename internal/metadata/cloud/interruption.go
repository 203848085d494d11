package cloud

import "time"

// Interruption is a cloud's word that something is about to happen to a VM.
type Interruption struct {
	// Text names it, as in "spot interruption: terminate".
	Text string `json:"text"`
	// Ends says that the VM will stop. Else it is only worth knowing.
	Ends bool `json:"ends,omitempty"`
	// Returns says that it is then started again.
	Returns bool `json:"returns,omitempty"`
	// At is when, if that is known.
	At time.Time `json:"at,omitzero"`
	// Planned says that it is known long before, so that the VM may serve until a drain must begin.
	Planned bool `json:"planned,omitempty"`
	// Awaited says that the cloud waits to be told that the VM may go.
	Awaited bool `json:"awaited,omitempty"`
}

func (n Interruption) String() string {
	if n.At.IsZero() {
		return n.Text
	}
	return n.Text + " at " + n.At.UTC().Format(time.RFC3339)
}

// Due reports whether a host that may take so long to drain is to do so now.
func (n Interruption) Due(now time.Time, drain time.Duration) bool {
	return n.Ends && (!n.Planned || n.At.Sub(now) <= drain)
}
