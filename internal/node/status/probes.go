package status

import (
	"cmp"
	"encoding/json"

	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/node/health"
	"nodeagent/internal/state/store"
)

// Probes says why each of package health's failed when it was last made, or has "" for it.
type Probes map[string]string

func proofsPath(root rootfs.FS) string { return store.RunDir(root) + "/proofs.json" }

// ReadProbes returns those of this boot of the machine.
func ReadProbes(root rootfs.FS) (p Probes) {
	data, _ := root.ReadFile(proofsPath(root))
	_ = json.Unmarshal(data, &p) // a record that is absent or damaged says nothing
	return p
}

// Write stores them.
func (p Probes) Write(root rootfs.FS) {
	data, _ := json.Marshal(p)                        // strings always encode
	_ = root.WriteFile(proofsPath(root), data, 0o600) // then they are made again
}

// Fault returns why the host is not healthy, or "". One whose logs cannot be read still runs its pods.
func (p Probes) Fault() string { return cmp.Or(p[health.PodStarts], p[health.NamesServed]) }
