package status

import (
	"cmp"
	"encoding/json"

	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/node/health"
	"nodeagent/internal/state/store"
)

// Probes maps the name of each probe in package health to its last error, or to "" if the probe passed.
type Probes map[string]string

func probesPath(root rootfs.FS) string { return store.RunDir(root) + "/proofs.json" }

// ReadProbes returns the probe results recorded since the machine booted.
func ReadProbes(root rootfs.FS) (p Probes) {
	data, _ := root.ReadFile(probesPath(root))
	_ = json.Unmarshal(data, &p) // an absent or damaged file means no results
	return p
}

// Write stores the results.
func (p Probes) Write(root rootfs.FS) {
	data, _ := json.Marshal(p)                        // strings always encode
	_ = root.WriteFile(probesPath(root), data, 0o600) // if this fails, the probes run again
}

// Fault returns the probe error that makes the host unhealthy, or "". A failed logs probe does not count, because the
// host still runs its pods.
func (p Probes) Fault() string { return cmp.Or(p[health.PodStarts], p[health.NamesServed]) }
