package rootfs

import (
	"io/fs"
	"syscall"
	"time"
)

// A Stamp changes whenever its file's content, mode or owner does.
type Stamp struct {
	device, inode uint64
	size          int64
	changed       syscall.Timespec
}

// StampOf takes what Stat or Lstat has returned.
func StampOf(info fs.FileInfo) Stamp {
	stat, _ := info.Sys().(*syscall.Stat_t) // it always is, on Linux
	return Stamp{stat.Dev, stat.Ino, stat.Size, stat.Ctim}
}

// TooNew reports whether a coarse clock could hide a further change.
func (s Stamp) TooNew() bool { return time.Since(time.Unix(s.changed.Unix())).Abs() < 2*time.Second }
