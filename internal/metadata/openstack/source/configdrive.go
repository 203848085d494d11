package source

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"

	"nodeagent/internal/config/kubeenv"
	"nodeagent/internal/host/command"
	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/metadata/service"
)

// drive is OpenStack's config drive, read into memory.
type drive struct {
	doc      novaDocument
	userData []byte
}

func driveFile(dir, name string) string { return path.Join(dir, "openstack/latest", name) }

func isDrive(root rootfs.FS, dir string) bool { return root.Exists(driveFile(dir, metaDataFile)) }

func readDrive(root rootfs.FS, dir string) (*drive, error) {
	var d drive
	body, err := root.ReadAtMost(driveFile(dir, metaDataFile), service.MaxReply)
	if err == nil {
		d.doc, err = parseNova(body)
	}
	if err != nil {
		return nil, err
	}
	d.userData, err = root.ReadAtMost(driveFile(dir, "user_data"), kubeenv.MaxInput+1)
	if rootfs.Absent(err) {
		err = nil
	}
	return &d, err
}

var labels = []string{"/dev/disk/by-label/config-2", "/dev/disk/by-label/CONFIG-2"}

func hasDrive(root rootfs.FS) bool {
	return slices.ContainsFunc(labels, root.Exists) ||
		slices.ContainsFunc(driveDirs(root), func(dir string) bool { return isDrive(root, dir) })
}

// findDrive reads the config drive, and returns nil if there is none. One that
// is not mounted is mounted for the moment that this takes.
func findDrive(ctx context.Context, root rootfs.FS) (*drive, error) {
	for _, dir := range driveDirs(root) {
		if isDrive(root, dir) {
			return readDrive(root, dir)
		}
	}
	i := slices.IndexFunc(labels, root.Exists)
	if i < 0 || !root.Live() {
		return nil, nil
	}
	dir, err := os.MkdirTemp("/run", "config-drive")
	if err != nil {
		return nil, err
	}
	defer os.Remove(dir)
	if _, err := command.Run(ctx, "mount", "-o", "ro,nodev,nosuid,noexec", labels[i], dir); err != nil {
		return nil, err
	}
	d, err := readDrive(root, dir)
	_, unmountErr := command.Run(context.WithoutCancel(ctx), "umount", dir)
	return d, errors.Join(err, unmountErr)
}

// driveDirs are where a drive may be mounted. A pod's volume must never pass
// for one, so the kubelet's directories are left out.
func driveDirs(root rootfs.FS) []string {
	dirs := []string{"/mnt/config", "/media/configdrive", "/config"}
	table, _ := root.ReadFile("/proc/self/mountinfo") // an image has none
	mounts, _ := mountinfo.GetMountsFromReader(bytes.NewReader(table), mountinfo.FSTypeFilter("iso9660", "vfat"))
	for _, m := range mounts {
		if !strings.HasPrefix(m.Mountpoint, "/var/") {
			dirs = append(dirs, m.Mountpoint)
		}
	}
	return dirs
}
