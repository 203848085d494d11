package cloud

import "time"

// Interruption is a cloud's warning that something is about to happen to a VM.
type Interruption struct {
	// Text names it, as in "spot interruption: terminate".
	Text string `json:"text"`
	// Ends says that the VM will stop. Otherwise the interruption is only reported.
	Ends bool `json:"ends,omitempty"`
	// Returns says that it is then started again.
	Returns bool `json:"returns,omitempty"`
	// At is when, if that is known.
	At time.Time `json:"at,omitzero"`
	// Planned says that it is known long before, so that the VM may serve until a drain must begin.
	Planned bool `json:"planned,omitempty"`
	// Awaited says that the cloud waits for the VM to complete the lifecycle action.
	Awaited bool `json:"awaited,omitempty"`
}

func (n Interruption) String() string {
	if n.At.IsZero() {
		return n.Text
	}
	return n.Text + " at " + n.At.UTC().Format(time.RFC3339)
}

// Due reports whether a host whose drain takes so long must start to drain now.
func (n Interruption) Due(now time.Time, drain time.Duration) bool {
	return n.Ends && (!n.Planned || n.At.Sub(now) <= drain)
}
