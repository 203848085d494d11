package storage

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"nodeagent/internal/backups"
	"nodeagent/internal/etcd/database"
	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/policy"
)

// A restore builds the new data in the directory "restoring", beside the old data. Renaming that directory to
// "restored" stages the restore. Its record there says how far it has come.
func (s Store) building() string { return s.Data + "/restoring" }
func (s Store) staged() string   { return s.Data + "/restored" }

const (
	recordFile = "/ticket.json"
	builtData  = "/data"
)

// StagedRestore describes a restore. Its JSON is stored on disk, and masters of different releases exchange it.
type StagedRestore struct {
	// Request is the value of ETCD_RESTORE, or "" if a person ran the restore command.
	Request string `json:",omitempty"`
	// Snapshot identifies the snapshot. It is empty on a master that will get the data from another master.
	Snapshot string `json:",omitempty"`
	// From is the snapshot's path or URL.
	From string `json:",omitempty"`
	// Without lists the masters that the restore does not wait for if they do not answer.
	Without []string     `json:",omitempty"`
	Phase   RestorePhase `json:",omitempty"`
}

// Excludes reports whether the restore goes ahead without a master that does not answer.
func (t StagedRestore) Excludes(host string) bool { return slices.Contains(t.Without, host) }

// Matches reports whether two masters have staged the same request, or else the same snapshot.
func (t StagedRestore) Matches(other StagedRestore) bool {
	return t.Request == other.Request || (t.Snapshot != "" && t.Snapshot == other.Snapshot)
}

// RestorePhase says how far a staged restore has come on one master.
type RestorePhase string

// The phases, in order.
const (
	// Waiting means that the master goes on serving until every master can take part.
	Waiting RestorePhase = "waiting"
	// Stopped means that the master stops serving, but keeps its data. Older releases know no other phase.
	Stopped RestorePhase = ""
	// Committed means that the master replaces its data with the snapshot's. The restore can no longer be called off.
	Committed RestorePhase = "committed"
)

func (t StagedRestore) write(root rootfs.FS, dir string) error {
	text, _ := json.Marshal(t) // strings always encode
	return root.WriteFile(dir+recordFile, text, 0o600)
}

// Advance records that the staged restore t has entered a phase.
func (s Store) Advance(t StagedRestore, phase RestorePhase) error {
	t.Phase = phase
	return t.write(s.Root, s.staged())
}

// Unpacker makes a data directory for a cluster of one from a database.
type Unpacker func(db, dir string) error

// Inspect checks a snapshot on this machine, or data that has been set aside, and returns a name for its contents.
func (s Store) Inspect(snapshot string) (contents policy.Contents, id string, err error) {
	if !isDir(snapshot) {
		id, err = database.Verify(snapshot)
	}
	if err == nil {
		contents, err = database.Read(DatabaseIn(snapshot), s.Prefix)
	}
	if id == "" {
		id = contents.Cluster
	}
	if err == nil && contents.Cluster == "" {
		err = errors.New("it holds no Kubernetes cluster under " + s.Prefix)
	}
	return contents, id, err
}

// Stage prepares a restore, and leaves the current data unchanged. snapshot is a local path, needed if t names one.
// history has the marks of the requests that have acted before, which the restored data then records.
func (s Store) Stage(t StagedRestore, snapshot string, history []string, unpack Unpacker) error {
	err := errors.Join(s.Root.RemoveAll(s.building()),
		s.Root.MkdirAll(s.Data, 0o700), s.Root.MkdirAll(s.building(), 0o700))
	if err == nil && t.Snapshot != "" {
		err = s.build(DatabaseIn(snapshot), t.Request, history, unpack)
	}
	if err == nil {
		err = errors.Join(t.write(s.Root, s.building()), s.EndRestore())
	}
	if err == nil {
		err = s.Root.Rename(s.building(), s.staged())
	}
	return errors.Join(err, s.Root.RemoveAll(s.building()))
}

func (s Store) build(from, request string, history []string, unpack Unpacker) error {
	dir, err := s.Root.Path(s.building())
	if err != nil {
		return err
	}
	if err := unpack(from, dir+builtData); err != nil {
		return err
	}
	if err := database.MarkRestored(DatabaseIn(dir+builtData), request, history); err != nil {
		return err
	}
	return filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		return errors.Join(err, rootfs.Sync(path))
	})
}

// Restoring returns the restore that has been staged and whose data is not yet in place, if there is one.
func (s Store) Restoring() (t StagedRestore, ok bool) {
	text, err := s.Root.ReadFile(s.staged() + recordFile)
	if err != nil || json.Unmarshal(text, &t) != nil {
		return t, false
	}
	return t, t.Snapshot == "" || s.Root.Exists(s.staged()+builtData+"/member")
}

// MoveDataAside renames the data of an etcd that has been stopped, if there is any, and returns its new name.
func (s Store) MoveDataAside(now time.Time) (string, error) {
	if !s.Root.Exists(s.member()) {
		return "", nil
	}
	name := s.member() + replacedSuffix + now.UTC().Format(backups.Stamp)
	return name, s.Root.Rename(s.member(), name)
}

// InstallRestored puts the staged data where etcd finds it.
func (s Store) InstallRestored() error {
	dir, err := s.Root.Path(s.Data)
	if err != nil {
		return err
	}
	from, err := s.Root.Path(s.staged() + builtData + "/member")
	if err != nil {
		return err
	}
	return errors.Join(os.Rename(from, dir+"/member"), rootfs.Sync(dir))
}

// EndRestore removes what was staged. The record goes first, so that half-deleted data is never used.
func (s Store) EndRestore() error {
	if err := s.Root.Remove(s.staged() + recordFile); err != nil {
		return err
	}
	return s.Root.RemoveAll(s.staged())
}

// Delete removes the data, and any that is staged.
func (s Store) Delete() error {
	return errors.Join(s.EndRestore(), s.Root.RemoveAll(s.building()), s.Root.RemoveAll(s.member()))
}

// Minor returns the minor version of the data, or 0 if there is none. It fails while etcd has the database open.
func (s Store) Minor() (int, error) {
	db, err := s.Root.Path(s.member() + database.File)
	if err != nil {
		return 0, err
	}
	minor, err := database.Minor(db)
	if rootfs.Absent(err) {
		return 0, nil
	}
	return minor, err
}
