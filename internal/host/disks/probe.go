package disks

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"github.com/moby/sys/mountinfo"

	"nodeagent/internal/host/command"
)

// content is what a device holds. The zero value is no signature at all.
type content struct {
	// kind is the signature's name, such as ext4 or "a gpt partition table".
	kind      string
	mountable bool
}

// signature asks blkid. Any doubt is an error.
func signature(ctx context.Context, device string) (content, error) {
	// blkid exits with 2 both for a blank device and for one that it cannot read.
	if _, err := edges(device); err != nil {
		return content{}, err
	}
	out, err := command.Run(ctx, "blkid", "--probe", "--output", "export", device)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == 2 && out == "" {
		return content{}, nil
	} else if err != nil {
		return content{}, fmt.Errorf("cannot tell what %s holds: %w", device, err)
	}
	fields := map[string]string{}
	for line := range strings.Lines(out) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		fields[key] = value
	}
	switch {
	case fields["TYPE"] != "":
		return content{fields["TYPE"], fields["USAGE"] == "filesystem"}, nil
	case fields["PTTYPE"] != "":
		return content{kind: "a " + fields["PTTYPE"] + " partition table"}, nil
	}
	return content{}, nil // blkid reported only that the device is a partition
}

// edges reports whether the first and last MiB, where every format keeps its
// headers, are zeros.
func edges(device string) (zero bool, err error) {
	f, err := os.Open(device)
	if err != nil {
		return false, err
	}
	defer f.Close()
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return false, err
	}
	block := make([]byte, 1<<20)
	if size < int64(len(block)) {
		return false, fmt.Errorf("%s has only %d bytes", device, size)
	}
	zero = true
	for _, offset := range []int64{0, size - int64(len(block))} {
		if _, err := f.ReadAt(block, offset); err != nil {
			return false, err
		}
		zero = zero && len(bytes.TrimLeft(block, "\x00")) == 0
	}
	return zero, nil
}

// remains detects a damaged ext4 file system with 4 KiB blocks by its first backup superblock.
func remains(device string) (content, error) {
	f, err := os.Open(device)
	if err != nil {
		return content{}, err
	}
	defer f.Close()
	spare := make([]byte, 0x5c)
	if _, err := f.ReadAt(spare, 32768*4096); err != nil && !errors.Is(err, io.EOF) {
		return content{}, err
	}
	const magic, blockSize, group = 0x38, 0x18, 0x5a // offsets in the superblock
	field := func(at int) uint16 { return binary.LittleEndian.Uint16(spare[at:]) }
	if field(magic) == 0xef53 && field(blockSize) == 2 && field(group) == 1 {
		return content{kind: "a damaged ext4 file system, which e2fsck -b 32768 may mend"}, nil
	}
	return content{}, nil
}

func stat(path string) (s syscall.Stat_t, ok bool) {
	err := syscall.Stat(path, &s)
	return s, err == nil
}

// sameDevice reports whether two directories are on one file system.
func sameDevice(a, b string) bool {
	one, ok := stat(a)
	other, found := stat(b)
	return ok && found && one.Dev == other.Dev
}

// isMounted reports whether the volume's directory is on its device.
func (v Volume) isMounted() bool {
	// Ignore the error: systemd is then asked to mount the volume, which is harmless.
	mounts, _ := mountinfo.GetMounts(mountinfo.SingleEntryFilter(v.Dir))
	if len(mounts) == 0 {
		return false
	}
	device, _ := stat(v.Device)
	source, _ := stat(mounts[0].Source)
	dir, _ := stat(v.Dir)
	return device.Rdev != 0 && (dir.Dev == device.Rdev || source.Rdev == device.Rdev)
}
