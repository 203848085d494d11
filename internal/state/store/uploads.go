package store

import (
	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/state"
)

// Uploads returns how the copying of snapshots to a bucket has gone.
func Uploads(root rootfs.FS, bucket string) state.Uploads {
	data, _ := root.ReadFile(state.UploadsPath) // then none is known of
	return state.ParseUploads(data, bucket)
}
