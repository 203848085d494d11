package files

import (
	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/plan"
)

// Stamps returns a stamp for each file, which costs far less than Compare.
// It returns nil if a file is missing, or has changed too recently for its stamp to be reliable.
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
