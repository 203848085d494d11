package scheduler

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/google/renameio/v2"

	"nodeagent/internal/host/rootfs"
)

const host rootfs.FS = ""

// save writes to the target of path, so that a symbolic link is preserved, and returns a description of what it did.
// info is nil if the file does not exist yet.
func save(path string, info fs.FileInfo, old, upgraded []byte) (string, error) {
	target, err := resolve(path)
	if err != nil {
		return "", err
	}
	if info == nil {
		return fmt.Sprintf("Created %s.\n", path), host.WriteFile(target, upgraded, 0o644)
	}
	// Ansible's name for a backup, which existing clean-up jobs will match.
	backup := fmt.Sprintf("%s.%d.%s~", target, os.Getpid(), time.Now().Format("2006-01-02@15:04:05"))
	if err := writeLike(info, backup, old); err != nil {
		return "", fmt.Errorf("backing up %s: %w", path, err)
	}
	return fmt.Sprintf("Upgraded %s. The backup is %s\n", path, backup), writeLike(info, target, upgraded)
}

// resolve follows links, even one whose target is yet to be made.
func resolve(path string) (string, error) {
	if !filepath.IsAbs(path) {
		dir, err := os.Getwd()
		if err != nil {
			return "", err
		}
		path = dir + "/" + path // Join would wrongly resolve ".." after a symbolic link
	}
	return host.Resolve(path)
}

// writeLike writes atomically and durably, with the mode and owner of info.
func writeLike(info fs.FileInfo, path string, data []byte) error {
	dir := filepath.Dir(path)
	file, err := renameio.TempFile(dir, path)
	if err != nil {
		return err
	}
	defer file.Cleanup() //nolint:errcheck // it only tidies up after another error
	owner := info.Sys().(*syscall.Stat_t)
	if err := file.Chown(int(owner.Uid), int(owner.Gid)); err != nil {
		return fmt.Errorf("keeping the owner: %w", err)
	}
	if err := file.Chmod(info.Mode()); err != nil {
		return err
	}
	if _, err := file.Write(data); err != nil {
		return err
	}
	if err := file.CloseAtomicallyReplace(); err != nil {
		return err
	}
	return rootfs.Sync(dir)
}
