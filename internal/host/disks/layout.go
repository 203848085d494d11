// Package disks finds the master's disk and the local SSDs, formats those that
// are provably blank, and has systemd mount them.
package disks

import (
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"nodeagent/internal/config/settings"
	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/metadata/clouds"
	"nodeagent/internal/plan"
	"nodeagent/internal/plan/step"
	"nodeagent/internal/text/pattern"
	"nodeagent/internal/units"
)

const (
	byID           = "/dev/disk/by-id"
	ephemeralMount = "/mnt/disks/ephemeral"
	stripe         = "/dev/md/nodeagent-ephemeral"
)

// ephemeralDirs are moved to the local SSDs.
var ephemeralDirs = []string{plan.ContainerdDir, plan.KubeletDir, plan.PodLogDir}

// Volume is a device and where it goes.
type Volume struct {
	Device, Dir string
	// Members are the disks that Device is striped over, if it is.
	Members []string
	// Binds are directories that live on it.
	Binds []string
	// Optional means that the volume is skipped with a warning if it cannot be used.
	Optional bool
}

// Layout is every volume of a host.
type Layout []Volume

var whatLine = pattern.Lazy(`(?m)^What=(.+)$`)

// MasterDevice returns the master's disk, or "". One that has been used before
// stays required, so that etcd never starts empty because the disk is late.
func MasterDevice(root rootfs.FS, s *settings.Settings) string {
	unit, _ := root.ReadFile(units.Path(units.MountName(plan.MasterMount))) // without a unit, no disk has been used
	switch used := whatLine().FindSubmatch(unit); {
	case !s.Master:
		return ""
	case s.Disks.Master != "":
		return s.Disks.Master
	case used != nil:
		return strings.ReplaceAll(string(used[1]), "%%", "%")
	}
	for _, c := range clouds.All() {
		if device := path.Join(byID, c.MasterDisk); c.MasterDisk != "" && root.Exists(device) {
			return device
		}
	}
	return ""
}

// Find returns the layout that the settings ask of this host.
func Find(root rootfs.FS, s *settings.Settings) (Layout, error) {
	var layout Layout
	if device := MasterDevice(root, s); device != "" {
		layout = append(layout, Volume{Device: device, Dir: plan.MasterMount})
	}
	ssds, err := localSSDs(root)
	switch {
	case !s.Disks.Ephemeral || len(ssds) == 0:
		layout = append(layout, ssds...)
	case len(ssds) == 1:
		layout = append(layout, Volume{Device: ssds[0].Device, Dir: ephemeralMount, Binds: ephemeralDirs})
	default:
		v := Volume{Device: stripe, Dir: ephemeralMount, Binds: ephemeralDirs}
		for _, ssd := range ssds {
			v.Members = append(v.Members, ssd.Device)
		}
		layout = append(layout, v)
	}
	return layout, err
}

// ssdNumber reports whether a disk is a local SSD. One whose name has no number
// gets 0, and so the first directory that is free.
func ssdNumber(name string) (n int, ok bool) {
	for _, c := range clouds.All() {
		if c.LocalSSD == nil {
			continue
		}
		match := c.LocalSSD().FindStringSubmatch(name)
		if len(match) > 1 {
			n, _ = strconv.Atoi(match[1]) // the group holds only digits
		}
		if match != nil {
			return n, true
		}
	}
	return 0, false
}

func localSSDs(root rootfs.FS) ([]Volume, error) {
	devices, err := root.List(byID, "*")
	var ssds []Volume
	for _, device := range devices {
		n, ok := ssdNumber(path.Base(device))
		if !ok {
			continue
		}
		dir := func() string { return fmt.Sprintf("/mnt/disks/ssd%d", n) }
		for slices.ContainsFunc(ssds, func(v Volume) bool { return v.Dir == dir() }) {
			n++
		}
		ssds = append(ssds, Volume{Device: device, Dir: dir(), Optional: true})
	}
	return ssds, err
}

func (v Volume) source(bind string) string { return path.Join(v.Dir, path.Base(bind)) }

// Files returns the mount units.
func (l Layout) Files() []plan.File {
	var files []plan.File
	mount := func(what, where, options string, lines ...string) {
		files = append(files, units.Enabled(units.MountName(where),
			units.Section{Name: "Unit", Lines: append([]string{"Description=Disk for " + where}, lines...)},
			// nofail keeps a missing disk from holding up the whole machine.
			units.Section{
				Name:  "Mount",
				Lines: []string{"What=" + units.Literal(what), "Where=" + where, "Options=nofail," + options},
			},
		)...)
	}
	for _, v := range l {
		mount(v.Device, v.Dir, "noatime")
		for _, dir := range v.Binds {
			mount(v.source(dir), dir, "bind", "RequiresMountsFor="+v.Dir)
		}
	}
	return plan.InStep(step.Disks, files...)
}
