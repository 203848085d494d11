package hostfiles

import (
	"syscall"
	"time"

	"nodeagent/internal/plan"
	"nodeagent/internal/sys/rootfs"
)

// A Stamp changes whenever its file's content, mode or owner does.
type Stamp struct {
	device, inode uint64
	changed       syscall.Timespec
}

// Stamps returns one for each file, which costs far less than Compare. It is nil
// if one is missing, or so new that a coarse clock could hide a further change.
func Stamps(root rootfs.FS, files []plan.File) []Stamp {
	stamps := make([]Stamp, len(files))
	for i, f := range files {
		info, err := root.Lstat(f.Path)
		if err != nil {
			return nil
		}
		stat, ok := info.Sys().(*syscall.Stat_t)
		if !ok || time.Since(time.Unix(stat.Ctim.Unix())).Abs() < 2*time.Second {
			return nil
		}
		stamps[i] = Stamp{stat.Dev, stat.Ino, stat.Ctim}
	}
	return stamps
}
