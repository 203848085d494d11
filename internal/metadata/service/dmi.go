package service

import (
	"strings"

	"nodeagent/internal/host/rootfs"
)

// DMI reads what the firmware says about the machine.
type DMI struct{ Root rootfs.FS }

// Get returns a field, such as sys_vendor, or "".
func (d DMI) Get(field string) string { return d.read("/sys/class/dmi/id/" + field) }

// HypervisorUUID returns what Xen calls the machine, or "".
func (d DMI) HypervisorUUID() string { return d.read("/sys/hypervisor/uuid") }

func (d DMI) read(path string) string {
	data, _ := d.Root.ReadFile(path) // what cannot be read names no cloud
	return strings.TrimSpace(string(data))
}
