package disks

import (
	"context"
	"fmt"

	"nodeagent/internal/config/settings"
	"nodeagent/internal/host/command"
	"nodeagent/internal/host/rootfs"
)

// Settle waits for udev to finish naming the disks, if overlooking a disk would
// do lasting harm: a single SSD would be formatted in place of the stripe, or
// etcd would start on the boot disk.
func Settle(ctx context.Context, root rootfs.FS, s *settings.Settings) error {
	matters := s.Disks.Ephemeral || (s.Master && MasterDevice(root, s) == "")
	if !matters || !root.Live() || !root.Exists("/run/udev/queue") {
		return nil
	}
	// The timeout is shorter than the daemon's watchdog interval.
	if _, err := command.Run(ctx, "udevadm", "settle", "--timeout=60"); err != nil {
		return fmt.Errorf("udev is still naming devices, so a disk may be missing: %w", err)
	}
	return nil
}
