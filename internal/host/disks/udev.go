package disks

import (
	"context"
	"fmt"

	"nodeagent/internal/config/settings"
	"nodeagent/internal/host/command"
	"nodeagent/internal/host/rootfs"
)

// Settle lets udev finish naming the disks, where one that is overlooked would
// do lasting harm: a single SSD would be formatted in place of the stripe, or
// etcd would start on the boot disk.
func Settle(ctx context.Context, root rootfs.FS, s *settings.Settings) error {
	matters := s.Disks.Ephemeral || (s.Master && MasterDevice(root, s) == "")
	if !matters || !root.Live() || !root.Exists("/run/udev/queue") {
		return nil
	}
	// The limit is within that of the daemon's watchdog.
	if _, err := command.Run(ctx, "udevadm", "settle", "--timeout=60"); err != nil {
		return fmt.Errorf("udev is still naming devices, so a disk may be missing: %w", err)
	}
	return nil
}
