package storage

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"strings"
	"syscall"

	"nodeagent/internal/backups"
	"nodeagent/internal/etcd/database"
	"nodeagent/internal/policy"
)

// MakeRoom deletes old copies of the data, if the next snapshot would not fit otherwise, and returns their names.
// It touches only host's snapshots and the data that was set aside, and only those of the cluster with these keys.
func (s Store) MakeRoom(host string, keys policy.Keys) (deleted []string, err error) {
	free, needed, err := s.room()
	if err != nil || free >= needed {
		return nil, err
	}
	return s.free(needed-free, host, keys)
}

// room returns the free bytes in the snapshots' directory, and those that a snapshot needs. That is twice the size of
// the database, because etcd often shares the disk, and must be able to grow and to defragment.
func (s Store) room() (free, needed int64, err error) {
	if err := s.Root.MkdirAll(s.Backups, 0o700); err != nil {
		return 0, 0, err
	}
	var disk syscall.Statfs_t
	dir, dirErr := s.Root.Path(s.Backups)
	info, err := s.Root.Stat(s.member() + database.File)
	if err := errors.Join(dirErr, err, syscall.Statfs(dir, &disk)); err != nil {
		return 0, 0, err
	}
	return int64(disk.Bavail) * disk.Bsize, 2 * info.Size(), nil
}

func (s Store) checkRoom() error {
	free, needed, err := s.room()
	if err == nil && free < needed {
		return fmt.Errorf("%s has %d KiB free, and a snapshot needs %d; deleting old snapshots would not be enough, "+
			"so enlarge the disk, or set ETCD_BACKUP_DIR", s.Backups, free>>10, needed>>10)
	}
	return err
}

func (s Store) free(missing int64, host string, keys policy.Keys) (deleted []string, err error) {
	names, err := s.Copies()
	if err != nil {
		return nil, err
	}
	var copies []backups.Copy
	for _, name := range names {
		if c, ok := s.deletable(name, host, keys); ok {
			copies = append(copies, c)
		}
	}
	deleted, _ = backups.MakeRoom(copies, missing) // If that is not enough, BackUp reports the lack of room.
	for _, name := range deleted {
		err = errors.Join(err, s.Root.RemoveAll(name))
	}
	return deleted, err
}

// deletable describes a copy, unless it is not the agent's to delete. It also leaves out a copy on another disk.
func (s Store) deletable(name, host string, keys policy.Keys) (c backups.Copy, ok bool) {
	base := path.Base(name)
	c = backups.Copy{Name: name, BeforeRestore: strings.HasPrefix(base, "member"+replacedSuffix)}
	for _, occasion := range []backups.Occasion{backups.Regular, backups.BeforeChange} {
		own, _ := path.Match(fmt.Sprintf("%s-%s-2*Z.db", host, occasion), base) // A node's name is a valid pattern.
		c.Snapshot = c.Snapshot || own
	}
	file, err := s.Root.Path(name)
	if err != nil || (!c.Snapshot && path.Dir(name) != s.Data) {
		return c, false
	}
	contents, unreadable := s.Read(name)
	if c.Snapshot {
		_, err := database.Verify(file)
		c.Damaged = unreadable != nil || err != nil
	}
	c.Revision, c.Size = contents.Revision, s.sizeBesideBackups(file)
	if unreadable != nil {
		return c, c.Snapshot
	}
	return c, keys.Own(contents) && c.Size > 0
}

// sizeBesideBackups returns how many bytes deleting a file or a directory would free on the snapshots' disk.
func (s Store) sizeBesideBackups(file string) (size int64) {
	device := func(info fs.FileInfo) uint64 {
		stat, _ := info.Sys().(*syscall.Stat_t)
		return stat.Dev
	}
	dir, err := s.Root.Stat(s.Backups)
	if err != nil {
		return 0
	}
	_ = filepath.Walk(file, func(_ string, info fs.FileInfo, err error) error { // What cannot be read counts as empty.
		if err == nil && info.Mode().IsRegular() && device(info) == device(dir) {
			size += info.Size()
		}
		return nil
	})
	return size
}
