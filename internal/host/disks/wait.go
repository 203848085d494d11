package disks

import (
	"context"
	"fmt"
	"time"

	"go.uber.org/zap"

	"nodeagent/internal/await"
	"nodeagent/internal/host/rootfs"
)

// A cloud takes some seconds to attach a volume, and about a minute to free one from a VM that has ended.
const (
	afterRefusal  = 5 * time.Second
	afterAccepted = time.Minute
)

// Wait waits for the master's disk to be attached.
type Wait struct {
	Root   rootfs.FS
	Log    *zap.Logger
	Device string
	// Attach, if it is set, asks the cloud for the disk.
	Attach func(context.Context) error
}

// Run returns once the device is there.
func (w Wait) Run(ctx context.Context) error {
	reason := "not attached yet"
	var next time.Time
	return await.Wait{Log: w.Log, What: "the master's disk, " + w.Device}.Until(ctx, func(ctx context.Context) error {
		if w.Root.Exists(w.Device) {
			return nil
		}
		if w.Attach != nil && !time.Now().Before(next) {
			reason, next = "the cloud is attaching it", time.Now().Add(afterAccepted)
			if err := w.Attach(ctx); err != nil {
				reason, next = fmt.Sprintf("the cloud does not attach it: %v", err), time.Now().Add(afterRefusal)
			}
		}
		return await.NotYet("%s", reason)
	})
}
