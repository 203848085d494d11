// Package state is the agent's memory in /var/lib/nodeagent: which files it
// owns, what they replaced, and the input of each generation. The JSON of its
// types is a released format. It also holds the locks.
package state

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"nodeagent/internal/apply/etcd"
	"nodeagent/internal/kube"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/plan"
	"nodeagent/internal/plan/step"
	"nodeagent/internal/sys/rootfs"
	"nodeagent/internal/verify/health"
)

// Format is the version of all that is in the directory.
const Format = 1

// Paths in the directory.
const (
	Path           = plan.StateDir + "/state.json"
	GenerationsDir = plan.StateDir + "/generations"
	OriginalsDir   = plan.StateDir + "/originals"
	// PausedPath exists while the daemon is paused.
	PausedPath = plan.StateDir + "/paused"
)

// Kept is the number of generations that are kept.
const Kept = 5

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
	Current  int        `json:"current,omitempty"`
	Good     []int      `json:"good,omitempty"`
	Trial    *Trial     `json:"trial,omitempty"`
	Rejected *Rejection `json:"rejected,omitempty"`
	Node     Node       `json:"node,omitzero"`
	// Labels and Taints are as the Node was last given them.
	Labels map[string]string `json:"labels,omitzero"`
	Taints []kube.Taint      `json:"taints,omitempty"`
	// Addons stamps the manifests that were last applied.
	Addons string `json:"addons,omitempty"`

	// Rebuilt says that the record of ownership was lost, so that a file in the
	// way is probably the agent's own and not an original to preserve.
	Rebuilt bool `json:"rebuilt,omitempty"`
}

// Owned is a file that the agent wrote.
type Owned struct {
	Step   step.Step `json:"step"`
	Keep   bool      `json:"keep,omitempty"`
	Secret bool      `json:"secret,omitempty"`
	Stale  []string  `json:"stale,omitempty"`
}

// Node is what the current generation made of the host.
type Node struct {
	health.Subject
	Version  string   `json:"version"`
	PodRange []string `json:"podRange,omitempty"`
	// Expected is NUM_NODES.
	Expected int `json:"expected,omitempty"`
	// Shared says that other masters may serve the same cluster.
	Shared  bool          `json:"shared,omitempty"`
	Backups *etcd.Backups `json:"backups,omitempty"`
}

// Trial says that the current generation has yet to prove itself.
type Trial struct {
	Previous int         `json:"previous"`
	Goal     health.Goal `json:"goal"`
}

// Rejection is a document that is not applied again until it changes.
type Rejection struct {
	Fingerprint string `json:"fingerprint"`
	// Reason is empty if it was rolled back by hand.
	Reason string `json:"reason,omitempty"`
}

func (r Rejection) String() string {
	if r.Reason == "" {
		return "the document was rolled back by hand, and is not applied until it changes"
	}
	return "the document was rolled back: " + r.Reason
}

// MarkGood notes that the current generation has been seen healthy.
func (s *State) MarkGood() {
	if !slices.Contains(s.Good, s.Current) {
		s.Good = append(slices.Clip(s.Good), s.Current)
	}
}

// Generation is the input of one applied plan.
type Generation struct {
	Number   int            `json:"number"`
	Time     time.Time      `json:"time"`
	Steps    step.Set       `json:"steps"`
	Snapshot cloud.Snapshot `json:"snapshot"`
}

// Original is a file or link that the agent replaced.
type Original struct {
	Mode fs.FileMode `json:"mode,omitempty"`
	Data []byte      `json:"data,omitempty"`
	Link string      `json:"link,omitempty"`
}

// ErrCorrupt comes with a blank state that is marked as rebuilt.
var ErrCorrupt = errors.New(Path + " is corrupt")

// Load reads the state. A host that has none gets a blank one.
func Load(root rootfs.FS) (*State, error) {
	s := &State{Format: Format}
	data, err := root.ReadOptional(Path)
	if data != nil {
		var version struct{ Format int }
		if json.Unmarshal(data, &version) == nil && version.Format > Format {
			return nil, fmt.Errorf("%s has format %d, from a newer nodeagent than this; install that again", Path, version.Format)
		}
		if version.Format < 1 || json.Unmarshal(data, s) != nil {
			s, err = &State{Format: Format, Rebuilt: true}, ErrCorrupt
		}
	}
	if s.Files == nil {
		s.Files = map[string]Owned{}
	}
	return s, err
}

func file(path string, value any) plan.File {
	data, _ := json.MarshalIndent(value, "", " ") // these types always encode
	return plan.Secret(path, append(data, '\n'))
}

func read[T any](root rootfs.FS, path string) (value T, err error) {
	data, err := root.ReadFile(path)
	if err == nil {
		if err = json.Unmarshal(data, &value); err != nil {
			err = fmt.Errorf("%s is corrupt: %w", path, err)
		}
	}
	return value, err
}

// File returns the state as it is stored.
func (s *State) File() plan.File { return file(Path, s) }

// Save writes the state, if it has changed.
func (s *State) Save(root rootfs.FS) error {
	f := s.File()
	if old, _ := root.ReadFile(Path); slices.Equal(old, f.Data) { // what cannot be read is rewritten
		return nil
	}
	return root.WriteFile(f.Path, f.Data, f.Mode)
}

// GenerationPath returns where a generation is stored.
func GenerationPath(number int) string { return fmt.Sprintf("%s/%d.json", GenerationsDir, number) }

// File returns the generation as it is stored.
func (g Generation) File() plan.File { return file(GenerationPath(g.Number), g) }

// LoadGeneration reads a generation.
func LoadGeneration(root rootfs.FS, number int) (Generation, error) {
	return read[Generation](root, GenerationPath(number))
}

// Generations returns the numbers of the stored generations, oldest first.
func Generations(root rootfs.FS) ([]int, error) {
	paths, err := root.List(GenerationsDir, "[0-9]*.json")
	var numbers []int
	for _, p := range paths {
		if n, err := strconv.Atoi(strings.TrimSuffix(path.Base(p), ".json")); err == nil {
			numbers = append(numbers, n)
		}
	}
	slices.Sort(numbers)
	return numbers, err
}

// OriginalPath returns where the original of a file is stored.
func OriginalPath(name string) string { return OriginalsDir + "/" + url.PathEscape(name) + ".json" }

// File returns the original of name as it is stored.
func (o Original) File(name string) plan.File { return file(OriginalPath(name), o) }

// LoadOriginal returns what a file replaced, if it replaced anything.
func LoadOriginal(root rootfs.FS, name string) (original Original, found bool, err error) {
	original, err = read[Original](root, OriginalPath(name))
	if rootfs.Absent(err) {
		return original, false, nil
	}
	return original, err == nil, err
}

// ImageFile returns what the image had at a path, whether or not the agent has
// since replaced it. It is nil if the image had nothing.
func (s *State) ImageFile(root rootfs.FS, name string) ([]byte, error) {
	original, found, err := LoadOriginal(root, name)
	_, owned := s.Files[name]
	switch {
	case err != nil && !s.Rebuilt:
		return nil, err
	case original.Link != "" && path.IsAbs(original.Link):
		return root.ReadOptional(original.Link)
	case original.Link != "":
		return root.ReadOptional(path.Join(path.Dir(name), original.Link))
	case found || owned:
		return original.Data, nil
	}
	return root.ReadOptional(name)
}
