// Package state is the format of the agent's memory in /var/lib/nodeagent: which
// files it owns, what they replaced, and each generation. It is a released
// format, so all that is stored has a type of its own here, which no change to
// another package can alter. It does no I/O; package store does.
package state

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"slices"
	"time"

	"nodeagent/internal/plan"
)

// Format is the version of all that is in the directory. A field that an older agent may ignore needs no new one.
const Format = 1

// Paths in the directory.
const (
	Path           = plan.StateDir + "/state.json"
	GenerationsDir = plan.StateDir + "/generations"
	OriginalsDir   = plan.StateDir + "/originals"
	// PartialPath holds the files of the runs that left the step services out, and so made no generation.
	PartialPath = plan.StateDir + "/partial.json"
	// PausedPath exists while the daemon is paused.
	PausedPath = plan.StateDir + "/paused"
)

// State is what the agent remembers of one machine.
type State struct {
	Format int `json:"format"`
	// Machine and Instance say whose state this is.
	Machine  string `json:"machine,omitempty"`
	Instance string `json:"instance,omitempty"`

	// Born is when the first generation was written.
	Born time.Time `json:"born,omitzero"`

	Files map[string]Owned `json:"files,omitempty"`
	// Dirs were made by the agent.
	Dirs []string `json:"dirs,omitempty"`
	// Pending are units whose inputs have changed since they were last started.
	Pending []string `json:"pending,omitempty"`

	// Current is the generation on disk, and Good those that were seen healthy.
	Current int    `json:"current,omitempty"`
	Good    []int  `json:"good,omitempty"`
	Trial   *Trial `json:"trial,omitempty"`
	// Rejected is a document that was rolled back, and RejectedPlan a plan that the document in use renders to.
	Rejected     *Rejection `json:"rejected,omitempty"`
	RejectedPlan *Rejection `json:"rejectedPlan,omitempty"`
	Node         Node       `json:"node,omitzero"`
	// Labels and Taints are as the Node was last given them.
	Labels map[string]string `json:"labels,omitzero"`
	Taints []Taint           `json:"taints,omitempty"`
	// Addons stamps the manifests that were last applied.
	Addons string `json:"addons,omitempty"`

	// Rebuilt says that the record of ownership was lost, so that a file in the
	// way is probably the agent's own and not an original to preserve.
	Rebuilt bool `json:"rebuilt,omitempty"`
}

// Owned is a file that the agent wrote.
type Owned struct {
	Step   string   `json:"step"`
	Keep   bool     `json:"keep,omitempty"`
	Secret bool     `json:"secret,omitempty"`
	Stale  []string `json:"stale,omitempty"`
}

// Trial says that the current generation has yet to prove itself.
type Trial struct {
	Previous int  `json:"previous"`
	Goal     Goal `json:"goal"`
	// Failed says why it did not, for as long as the previous one is not back.
	Failed string `json:"failed,omitempty"`
}

// Rejection is a document or a plan that is not applied again until it changes.
type Rejection struct {
	Fingerprint string `json:"fingerprint"`
	// Reason is empty if it was rolled back by hand.
	Reason string `json:"reason,omitempty"`
}

// Held says what was rolled back and is not applied again, or is "". failed is false if a person did that.
func (s *State) Held() (text string, failed bool) {
	const document, files = "the document was rolled back", "the plan for this agent and machine was rolled back"
	const byHand = " by hand, and is not applied until it changes"
	switch {
	case s.Rejected != nil && s.Rejected.Reason != "":
		return document + ": " + s.Rejected.Reason, true
	case s.RejectedPlan != nil && s.RejectedPlan.Reason != "":
		return files + ": " + s.RejectedPlan.Reason, true
	case s.Rejected != nil:
		return document + byHand, false
	case s.RejectedPlan != nil:
		return files + byHand, false
	}
	return "", false
}

// MarkGood notes that the current generation has been seen healthy.
func (s *State) MarkGood() {
	if !slices.Contains(s.Good, s.Current) {
		s.Good = append(slices.Clip(s.Good), s.Current)
	}
}

// Blank returns the state of a host to which nothing has been applied.
func Blank() *State { return &State{Format: Format, Files: map[string]Owned{}} }

// ErrCorrupt comes with a blank state that is marked as rebuilt.
var ErrCorrupt = errors.New(Path + " is corrupt")

// Parse reads a stored state.
func Parse(data []byte) (*State, error) {
	var version struct{ Format int }
	if json.Unmarshal(data, &version) == nil && version.Format > Format {
		return nil, fmt.Errorf("%s has format %d, from a newer nodeagent than this; install that again",
			Path, version.Format)
	}
	s := Blank()
	if version.Format < 1 || json.Unmarshal(data, s) != nil || s.Files == nil {
		s = Blank()
		s.Rebuilt = true
		return s, ErrCorrupt
	}
	return s, nil
}

// File returns the state as it is stored.
func (s *State) File() plan.File { return encode(Path, s) }

func encode(path string, value any) plan.File {
	data, _ := json.MarshalIndent(value, "", " ") // these types always encode
	return plan.Secret(path, append(data, '\n'))
}

// Original is a file or link that the agent replaced.
type Original struct {
	Mode fs.FileMode `json:"mode,omitempty"`
	Data []byte      `json:"data,omitempty"`
	Link string      `json:"link,omitempty"`
}

// OriginalPath returns where the original of a file is stored.
func OriginalPath(name string) string { return OriginalsDir + "/" + url.PathEscape(name) + ".json" }

// File returns the original of name as it is stored.
func (o Original) File(name string) plan.File { return encode(OriginalPath(name), o) }

// ParseOriginal reads a stored original.
func ParseOriginal(data []byte) (o Original, err error) {
	err = json.Unmarshal(data, &o)
	return o, err
}
