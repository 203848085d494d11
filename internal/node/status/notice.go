package status

import (
	"encoding/json"

	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/state/store"
)

// Notice is what the cloud has announced. It is zero while nothing stands.
type Notice struct {
	Text string `json:"text"`
	// Draining says that the host leaves for it, and Returns that the VM will be started again.
	Draining bool `json:"draining"`
	Returns  bool `json:"returns,omitempty"`
}

// The daemon keeps it apart from the record, which a person's command writes too.
func noticePath(root rootfs.FS) string { return store.RunDir(root) + "/notice.json" }

// ReadNotice returns the one that stands.
func ReadNotice(root rootfs.FS) (n Notice) {
	data, _ := root.ReadFile(noticePath(root))
	_ = json.Unmarshal(data, &n) // a record that is absent or damaged says nothing
	return n
}

// Write stores it.
func (n Notice) Write(root rootfs.FS) error {
	if n == (Notice{}) {
		return root.Remove(noticePath(root))
	}
	data, _ := json.Marshal(n) // nothing in it can fail to encode
	return root.WriteFile(noticePath(root), data, 0o600)
}

func (n Notice) String() string {
	if n.Draining {
		return n.Text + "; the host drains for it"
	}
	return n.Text
}
