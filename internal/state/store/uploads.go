package store

import (
	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/state"
)

// Uploads returns the status of snapshot uploads to a bucket.
func Uploads(root rootfs.FS, bucket string) state.Uploads {
	data, _ := root.ReadFile(state.UploadsPath) // an unreadable record counts as absent
	return state.ParseUploads(data, bucket)
}
