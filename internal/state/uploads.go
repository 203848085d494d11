package state

import (
	"encoding/json"
	"time"

	"nodeagent/internal/plan"
)

// UploadsPath is written by nodeagent backup, which needs no lock.
const UploadsPath = plan.StateDir + "/uploads.json"

// Uploads is the status of snapshot uploads to a bucket. Its JSON is also part of what status --json prints.
type Uploads struct {
	Bucket string `json:"bucket"`
	// Newest is the URL of this cluster's newest snapshot there, and Taken its time.
	Newest string    `json:"newest,omitempty"`
	Taken  time.Time `json:"taken,omitzero"`
	// Error is why the last attempt failed, if it did.
	Error string `json:"error,omitempty"`
}

// File returns the record as it is stored.
func (u Uploads) File() plan.File { return encode(UploadsPath, u) }

// ParseUploads reads the record. It ignores a record that is damaged or is for another bucket.
func ParseUploads(data []byte, bucket string) (u Uploads) {
	if json.Unmarshal(data, &u) != nil || u.Bucket != bucket {
		return Uploads{Bucket: bucket}
	}
	return u
}
