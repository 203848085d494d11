package files

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sync/errgroup"

	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/plan"
	"nodeagent/internal/state/store"
)

// A transaction first records its intent, then stages each new file beside its
// place. Renaming the intent to the journal is the point of no return: before
// it recovery deletes what was staged, and after it recovery finishes the
// renames. So all that can fail for want of space fails while the old files
// are whole.
const (
	intentPath  = plan.StateDir + "/intent.json"
	journalPath = plan.StateDir + "/journal.json"
)

// beforeWrite lets a test cut the power at each step.
var beforeWrite = func() {}

type transaction struct {
	root     rootfs.FS
	writes   []plan.File
	removals []string
}

// journal is part of the state's format.
type journal struct {
	Writes   []string `json:"writes"`
	Removals []string `json:"removals,omitempty"`
}

// staged returns a hidden name with a suffix that no reader of a drop-in directory matches.
func staged(path string) string {
	return filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+".nodeagent-new")
}

func (t *transaction) run() error {
	if err := t.root.MkdirAll(plan.StateDir, 0o700); err != nil {
		return err
	}
	lock, err := store.AcquireWrite(t.root)
	if err != nil {
		return err
	}
	defer lock.Release()
	j := journal{Removals: t.removals}
	for _, f := range t.writes {
		j.Writes = append(j.Writes, f.Path)
	}
	text, _ := json.Marshal(j) // strings always encode
	beforeWrite()
	if err := t.root.WriteFile(intentPath, text, 0o600); err != nil {
		return fmt.Errorf("nothing was changed: %w", err)
	}
	err = t.stage()
	if err == nil {
		beforeWrite()
		err = t.root.Rename(intentPath, journalPath)
	}
	if err != nil && !t.root.Exists(journalPath) {
		return errors.Join(fmt.Errorf("nothing was changed: %w", err), j.undo(t.root))
	}
	return j.finish(t.root)
}

func (t *transaction) stage() error {
	for _, name := range t.removals {
		if err := t.probe(name); err != nil {
			return err
		}
	}
	var dirty []string
	for _, f := range t.writes {
		path, err := t.stageFile(f)
		if err != nil {
			return err
		}
		dirty = append(dirty, filepath.Dir(path))
		if f.Link == "" {
			dirty = append(dirty, path)
		}
	}
	return syncAll(dirty)
}

// probe fails now where the later rename would: a file that is immutable, or
// mounted over, or on a read-only file system cannot be linked to either.
func (t *transaction) probe(name string) error {
	path, err := t.root.Entry(name)
	if err != nil {
		return err
	}
	if err := os.Remove(staged(path)); err == nil {
		beforeWrite()
	}
	if err := os.Link(path, staged(path)); rootfs.Absent(err) {
		return nil
	} else if err != nil {
		return fmt.Errorf("%s cannot be replaced: %w", name, errors.Unwrap(err))
	}
	beforeWrite()
	return os.Remove(staged(path))
}

func (t *transaction) stageFile(f plan.File) (string, error) {
	beforeWrite()
	if err := errors.Join(t.root.MkdirAll(filepath.Dir(f.Path), 0o755), t.probe(f.Path)); err != nil {
		return "", err
	}
	path, err := t.root.Entry(staged(f.Path))
	if err != nil {
		return "", err
	}
	if f.Link != "" {
		return path, os.Symlink(f.Link, path)
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, f.Mode)
	if err != nil {
		return "", err
	}
	beforeWrite()
	_, err = file.Write(f.Data)
	return path, errors.Join(err, file.Chmod(f.Mode), file.Close()) // Chmod overrides the umask
}

// syncAll syncs in parallel, so that the file system can share one commit.
func syncAll(paths []string) error {
	var group errgroup.Group
	group.SetLimit(8)
	for _, path := range slices.Compact(slices.Sorted(slices.Values(paths))) {
		group.Go(func() error { return rootfs.Sync(path) })
	}
	return group.Wait()
}

// each does something to every path that exists, and then syncs the directories.
func each(root rootfs.FS, names []string, do func(path string) error) error {
	var dirs []string
	for _, name := range names {
		path, err := root.Entry(name)
		if err != nil {
			return err
		}
		beforeWrite()
		if err := do(path); err != nil && !rootfs.Absent(err) {
			return err
		}
		if root.Exists(filepath.Dir(name)) {
			dirs = append(dirs, filepath.Dir(path))
		}
	}
	return syncAll(dirs)
}

func (j journal) finish(root rootfs.FS) error {
	if err := each(root, j.Writes, func(path string) error { return os.Rename(staged(path), path) }); err != nil {
		return err
	}
	if err := each(root, j.Removals, os.Remove); err != nil {
		return err
	}
	beforeWrite()
	return root.Remove(journalPath)
}

func (j journal) undo(root rootfs.FS) error {
	// Ignore errors: a staged file that stays is harmless, and most were never created.
	_ = each(root, slices.Concat(j.Writes, j.Removals), func(path string) error {
		_ = os.Remove(staged(path))
		return nil
	})
	return root.Remove(intentPath)
}

// Interrupted reports whether a transaction was cut short.
func Interrupted(root rootfs.FS) bool { return root.Exists(journalPath) || root.Exists(intentPath) }

// Recover finishes or undoes a transaction that was cut short. It reports
// whether that changed any file of a plan.
func Recover(root rootfs.FS) (finished bool, err error) {
	if !Interrupted(root) {
		return false, nil
	}
	lock, err := store.AcquireWrite(root)
	if err != nil {
		return false, err
	}
	defer lock.Release()
	var j journal
	text, err := root.ReadOptional(journalPath)
	finished = text != nil
	if !finished && err == nil {
		text, err = root.ReadOptional(intentPath)
	}
	if err != nil {
		return false, err
	}
	_ = json.Unmarshal(text, &j) // if it is corrupt, the next comparison repairs the files
	if finished {
		return true, j.finish(root)
	}
	return false, j.undo(root)
}
