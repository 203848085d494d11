package status

import (
	"encoding/json"

	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/state/store"
)

// Interruption is an interruption of the VM that the cloud has announced. It is zero if none is pending.
type Interruption struct {
	Text string `json:"text"`
	// Draining is true if the host drains for the interruption. Returns is true if the VM will be started again.
	Draining bool `json:"draining"`
	Returns  bool `json:"returns,omitempty"`
}

// interruptionPath is separate from the status record, because a user's command also writes that record.
func interruptionPath(root rootfs.FS) string { return store.RunDir(root) + "/notice.json" }

// ReadInterruption returns the pending interruption, if there is one.
func ReadInterruption(root rootfs.FS) (n Interruption) {
	data, _ := root.ReadFile(interruptionPath(root))
	_ = json.Unmarshal(data, &n) // an absent or damaged file means no interruption
	return n
}

// Write stores the interruption, or removes the file if n is zero.
func (n Interruption) Write(root rootfs.FS) error {
	if n == (Interruption{}) {
		return root.Remove(interruptionPath(root))
	}
	data, _ := json.Marshal(n) // nothing in it can fail to encode
	return root.WriteFile(interruptionPath(root), data, 0o600)
}

func (n Interruption) String() string {
	if n.Draining {
		return n.Text + "; the host is draining"
	}
	return n.Text
}
