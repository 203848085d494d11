package storage

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"nodeagent/internal/backups"
	"nodeagent/internal/etcd/database"
	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/policy"
)

// Data that has been set aside gets one of these suffixes, followed by the time.
const (
	foreignSuffix  = ".foreign-"
	replacedSuffix = ".before-restore-"
	staleSuffix    = ".stale-"
)

// DatabaseIn returns the database of a snapshot, a data directory or a member directory on this machine.
func DatabaseIn(copied string) string {
	switch {
	case isDir(copied + "/member"):
		return copied + "/member" + database.File
	case isDir(copied):
		return copied + database.File
	}
	return copied
}

// Read finds what a snapshot or a data directory under the root holds.
func (s Store) Read(name string) (policy.Contents, error) {
	copied, err := s.Root.Path(name)
	if err != nil {
		return policy.Contents{}, err
	}
	return database.Read(DatabaseIn(copied), s.Prefix)
}

// clusterOf is much cheaper than Read. Each backup asks it of every snapshot that is kept.
func (s Store) clusterOf(snapshot string) (string, error) {
	file, err := s.Root.Path(snapshot)
	if err != nil {
		return "", err
	}
	return database.Cluster(file, s.Prefix)
}

func (s Store) restoresIn(snapshot string) ([]string, error) {
	file, err := s.Root.Path(snapshot)
	if err != nil {
		return nil, err
	}
	return database.RestoresIn(file)
}

// Copies returns the snapshots and the data that has been set aside, the newest
// first, except for those that Ignore has marked.
func (s Store) Copies() ([]string, error) {
	snapshots, snapshotsErr := s.Root.List(s.Backups, "[^.]*.db")
	foreign, foreignErr := s.Root.List(path.Dir(s.Data), path.Base(s.Data)+foreignSuffix+"*")
	replaced, replacedErr := s.Root.List(s.Data, "member.*-*")
	copies := slices.DeleteFunc(slices.Concat(snapshots, foreign, replaced),
		func(name string) bool { return s.Recorded(ignoreRecord(name)) })
	written := func(name string) (at time.Time) {
		if info, err := s.Root.Stat(name); err == nil {
			at = info.ModTime()
		}
		if time.Until(at) > backups.ClockSlack { // A wrong clock has dated it, so it goes after all others.
			return at.AddDate(-1000, 0, 0)
		}
		return at
	}
	slices.SortFunc(copies, func(a, b string) int { return cmp.Or(written(b).Compare(written(a)), cmp.Compare(b, a)) })
	return copies, errors.Join(snapshotsErr, foreignErr, replacedErr)
}

func ignoreRecord(name string) string { return "dismissed " + path.Base(name) }

// Ignore marks the present copies that match which, and all unreadable ones, so that they no longer keep a master
// from starting a new cluster.
func (s Store) Ignore(which func(policy.Contents) bool) error {
	copies, err := s.Copies()
	for _, name := range copies {
		if contents, unreadable := s.Read(name); unreadable != nil || which(contents) {
			err = errors.Join(err, s.Record(ignoreRecord(name)))
		}
	}
	return err
}

func (s Store) recordPaths(text string) []string {
	var paths []string
	for _, dir := range []string{s.Keys, s.Backups} {
		if dir != "" {
			paths = append(paths, fmt.Sprintf("%s/.noted/%.12x", dir, sha256.Sum256([]byte(text))))
		}
	}
	return paths
}

// Record stores a text both with the keys and with the snapshots, since a later VM may get only one of the two.
func (s Store) Record(text string) error {
	var faults []error
	for _, name := range s.recordPaths(text) {
		err := s.Root.MkdirAll(path.Dir(path.Dir(name)), 0o700)
		if err := cmp.Or(err, s.Root.WriteFile(name, []byte(text+"\n"), 0o600)); err != nil {
			faults = append(faults, err)
		}
	}
	if len(faults) < len(s.recordPaths(text)) { // snapshots may come on a mount that is read-only
		return nil
	}
	return errors.Join(faults...)
}

// Recorded reports whether Record has recorded something.
func (s Store) Recorded(text string) bool {
	return slices.ContainsFunc(s.recordPaths(text), s.Root.Exists)
}

// Records returns the texts that Record has recorded. One that cannot be read is left out.
func (s Store) Records() (texts []string) {
	for _, sample := range s.recordPaths("") {
		names, _ := s.Root.List(path.Dir(sample), "*")
		for _, name := range names {
			if text, err := s.Root.ReadFile(name); err == nil {
				texts = append(texts, strings.TrimSuffix(string(text), "\n"))
			}
		}
	}
	return texts
}

// Forget undoes Record.
func (s Store) Forget(text string) error { return s.remove(s.recordPaths(text)) }

// MoveForeignAside renames another cluster's data and keys, and returns their new names.
func (s Store) MoveForeignAside(now time.Time) (names []string, err error) {
	for _, dir := range []string{s.Data, s.Keys} {
		name := dir + foreignSuffix + now.UTC().Format("20060102T150405")
		if err := s.Root.Rename(dir, name); err == nil {
			names = append(names, name)
		} else if !rootfs.Absent(err) {
			return names, err
		}
	}
	return names, nil
}

// MoveStaleAside renames the data of a member that the other masters have gone on without, and returns its new name.
func (s Store) MoveStaleAside(now time.Time) (string, error) {
	name := s.member() + staleSuffix + now.UTC().Format(backups.Stamp)
	return name, s.Root.Rename(s.member(), name)
}
