// Package storage keeps etcd's data directory, its snapshots and their copies in a bucket, and stages restores.
// It touches those files and objects, and never a running etcd.
package storage

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"time"

	"github.com/google/renameio/v2"

	"nodeagent/internal/backups"
	"nodeagent/internal/etcd/database"
	"nodeagent/internal/host/rootfs"
)

// Store is the files of a master's etcd: its data and its backups.
type Store struct {
	Root rootfs.FS
	// Data, Keys and Backups are the directories of etcd's data, of the cluster's keys and of the snapshots.
	Data, Keys, Backups string
	// Kept is how many snapshots to keep of each occasion. Prefix is the API server's --etcd-prefix.
	Kept   int
	Prefix string
}

func (s Store) member() string { return s.Data + "/member" }

// BackUp stores the snapshot that write produces, prunes older ones of the same cluster, and returns the new path.
func (s Store) BackUp(
	host string, occasion backups.Occasion, now time.Time, write func(io.Writer) error,
) (string, error) {
	unfinished, err := s.Root.List(s.Backups, "."+host+"-*.db?*") // temporary files that a power cut left
	unfinished = slices.DeleteFunc(unfinished, s.isBeingWritten)
	if err := errors.Join(err, s.remove(unfinished), s.Root.MkdirAll(s.Backups, 0o700)); err != nil {
		return "", err
	}
	dir, err := s.Root.Path(s.Backups)
	if err == nil {
		err = s.checkRoom()
	}
	if err != nil {
		return "", err
	}
	prefix := fmt.Sprintf("%s-%s-", host, occasion)
	name := prefix + now.UTC().Format(backups.Stamp) + ".db"
	file, err := renameio.NewPendingFile(dir+"/"+name, renameio.WithTempDir(dir), renameio.WithStaticPermissions(0o600))
	if err != nil {
		return "", err
	}
	defer file.Cleanup() //nolint:errcheck // it removes the temporary file, and only after another error
	if err := write(file); err != nil {
		return "", err
	}
	if err := errors.Join(file.CloseAtomicallyReplace(), rootfs.Sync(dir)); err != nil {
		return "", err
	}
	name = path.Join(s.Backups, name)
	return name, s.prune(prefix+"2*Z.db", name)
}

// isBeingWritten protects the file of another backup: the hourly backup can overlap with the one before a change.
func (s Store) isBeingWritten(name string) bool {
	info, err := s.Root.Stat(name)
	return err == nil && time.Since(info.ModTime()).Abs() < 10*time.Minute
}

// prune deletes snapshots until Kept remain. It never deletes newest, or a snapshot of another cluster.
// Unreadable snapshots go first, then those that a wrong clock dated after newest, and then the oldest.
func (s Store) prune(pattern, newest string) error {
	names, err := s.Root.List(s.Backups, pattern)
	if err != nil || len(names) <= s.Kept {
		return err
	}
	own, err := s.clusterOf(newest)
	if err != nil {
		return err
	}
	var unreadable, future, past []string
	for _, name := range names {
		switch cluster, err := s.clusterOf(name); {
		case name == newest:
		case err != nil:
			unreadable = append(unreadable, name)
		case cluster != own:
		case name > newest:
			future = append(future, name)
		default:
			past = append(past, name)
		}
	}
	others := slices.Concat(unreadable, future, past)
	return s.remove(others[:max(len(others)+1-s.Kept, 0)])
}

func (s Store) remove(names []string) (err error) {
	for _, name := range names {
		err = errors.Join(err, s.Root.Remove(name))
	}
	return err
}

// CopyDatabase makes a snapshot of an etcd that is not serving.
func (s Store) CopyDatabase(to io.Writer) error {
	db, err := s.Root.Path(s.member() + database.File)
	if err != nil {
		return err
	}
	sum := sha256.New()
	if err := database.Copy(io.MultiWriter(to, sum), db); err != nil {
		return err
	}
	_, err = to.Write(sum.Sum(nil))
	return err
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}
