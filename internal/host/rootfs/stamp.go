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

// StampOf returns the stamp of a file that Stat or Lstat has described.
func StampOf(info fs.FileInfo) Stamp {
	stat, _ := info.Sys().(*syscall.Stat_t) // it always is, on Linux
	return Stamp{stat.Dev, stat.Ino, stat.Size, stat.Ctim}
}

// TooNew reports whether the file changed so recently that a further change could get the same timestamp.
func (s Stamp) TooNew() bool { return time.Since(time.Unix(s.changed.Unix())).Abs() < 2*time.Second }
