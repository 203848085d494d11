package status

import (
	"cmp"
	"encoding/json"

	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/node/health"
	"nodeagent/internal/state/store"
)

// Proofs says why each of package health's failed when it was last made, or has "" for it.
type Proofs map[string]string

func proofsPath(root rootfs.FS) string { return store.RunDir(root) + "/proofs.json" }

// ReadProofs returns those of this boot of the machine.
func ReadProofs(root rootfs.FS) (p Proofs) {
	data, _ := root.ReadFile(proofsPath(root))
	_ = json.Unmarshal(data, &p) // a record that is absent or damaged says nothing
	return p
}

// Write stores them.
func (p Proofs) Write(root rootfs.FS) {
	data, _ := json.Marshal(p)                        // strings always encode
	_ = root.WriteFile(proofsPath(root), data, 0o600) // then they are made again
}

// Fault returns why the host is not healthy, or "". One whose logs cannot be read still runs its pods.
func (p Proofs) Fault() string { return cmp.Or(p[health.PodStarts], p[health.NamesServed]) }
