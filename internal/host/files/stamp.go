package files

import (
	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/plan"
)

// Stamps returns one for each file, which costs far less than Compare. It is nil if one is missing, or too new.
func Stamps(root rootfs.FS, files []plan.File) []rootfs.Stamp {
	stamps := make([]rootfs.Stamp, len(files))
	for i, f := range files {
		info, err := root.Lstat(f.Path)
		if err != nil {
			return nil
		}
		stamps[i] = rootfs.StampOf(info)
		if stamps[i].TooNew() {
			return nil
		}
	}
	return stamps
}
