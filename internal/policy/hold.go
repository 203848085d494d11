package policy

import "slices"

// Why a host drains itself.
const (
	ForUpgrade      = "upgrade"
	ForInterruption = "notice"
)

// HoldAnnotation has a Hold, as JSON, on a Node that its host drains. So the record of whose a cordon is
// comes and goes in the same write as the cordon.
const HoldAnnotation = "nodeagent/drain"

// Hold is what a host has done to its own Node in order to drain it.
type Hold struct {
	For []string `json:"for"`
	// Cordon and Label say that the cordon, and the label that keeps balancers away, are the host's own.
	Cordon bool `json:"cordon,omitempty"`
	Label  bool `json:"label,omitempty"`
}

// Marks are a Node's, whoever has set them.
type Marks struct {
	Cordoned, Unbalanced bool
	Hold                 Hold
}

// Holding returns the marks once a host drains for a reason.
func (m Marks) Holding(reason string) Marks {
	if !slices.Contains(m.Hold.For, reason) {
		m.Hold.For = append(slices.Clip(m.Hold.For), reason)
	}
	m.Hold.Cordon, m.Cordoned = m.Hold.Cordon || !m.Cordoned, true
	if reason == ForInterruption {
		m.Hold.Label, m.Unbalanced = m.Hold.Label || !m.Unbalanced, true
	}
	return m
}

// Releasing returns the marks once it no longer does.
func (m Marks) Releasing(reason string) Marks {
	m.Hold.For = slices.DeleteFunc(slices.Clone(m.Hold.For), func(other string) bool { return other == reason })
	if reason == ForInterruption && m.Hold.Label {
		m.Hold.Label, m.Unbalanced = false, false
	}
	if len(m.Hold.For) == 0 {
		m.Cordoned, m.Hold = m.Cordoned && !m.Hold.Cordon, Hold{}
	}
	return m
}
