package lab

import (
	"errors"
	"os"
)

// cloudInit keeps cloud-init to the fake cloud's config drive, and off the
// network and the disks, which are the lab's.
const cloudInit = `datasource_list: [ConfigDrive]
network: {config: disabled}
growpart: {mode: 'off'}
resize_rootfs: false
locale: false
`

// EnableCloudInit has it run from the next boot on, on a host on OpenStack.
func (h *Host) EnableCloudInit() error {
	errs := []error{
		h.Write("/etc/cloud/cloud.cfg.d/90-lab.cfg", cloudInit), os.Remove(h.Path("/etc/cloud/cloud-init.disabled")),
	}
	for name, text := range h.Metadata.ConfigDrive() {
		errs = append(errs, h.Write("/var/lib/cloud/seed/config_drive/"+name, text))
	}
	return errors.Join(errs...)
}
