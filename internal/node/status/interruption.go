package status

import (
	"encoding/json"

	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/state/store"
)

// Interruption is what the cloud has announced. It is zero while nothing stands.
type Interruption struct {
	Text string `json:"text"`
	// Draining says that the host leaves for it, and Returns that the VM will be started again.
	Draining bool `json:"draining"`
	Returns  bool `json:"returns,omitempty"`
}

// The daemon keeps it apart from the record, which a person's command writes too.
func noticePath(root rootfs.FS) string { return store.RunDir(root) + "/notice.json" }

// ReadInterruption returns the one that stands.
func ReadInterruption(root rootfs.FS) (n Interruption) {
	data, _ := root.ReadFile(noticePath(root))
	_ = json.Unmarshal(data, &n) // a record that is absent or damaged says nothing
	return n
}

// Write stores it.
func (n Interruption) Write(root rootfs.FS) error {
	if n == (Interruption{}) {
		return root.Remove(noticePath(root))
	}
	data, _ := json.Marshal(n) // nothing in it can fail to encode
	return root.WriteFile(noticePath(root), data, 0o600)
}

func (n Interruption) String() string {
	if n.Draining {
		return n.Text + "; the host is draining"
	}
	return n.Text
}
