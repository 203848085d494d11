// Package rootfs reads and writes the host's files, or those of an image that
// is mounted somewhere. Every path that it is given is the one that the booted
// host would use.
package rootfs

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	securejoin "github.com/cyphar/filepath-securejoin"
	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"
)

// FS is the directory that stands for "/". Empty means the running host.
type FS string

// Live reports whether this is the running host, where things may be started.
func (f FS) Live() bool { return f == "" }

// Path returns where a file is on this machine. An image's symbolic links are
// followed inside the image, so that an absolute one cannot lead out of it.
func (f FS) Path(name string) (string, error) {
	if f.Live() {
		return name, nil
	}
	return securejoin.SecureJoin(string(f), name)
}

// Entry is Path without following a link in the last element.
func (f FS) Entry(name string) (string, error) {
	dir, err := f.Path(filepath.Dir(name))
	return filepath.Join(dir, filepath.Base(name)), err
}

// Resolve follows the links in name, as the booted host would.
func (f FS) Resolve(name string) (string, error) {
	root := filepath.Clean(string(f) + "/")
	path, err := securejoin.SecureJoin(root, name)
	if err != nil {
		return "", err
	}
	rel, err := filepath.Rel(root, path)
	return filepath.Join("/", rel), err
}

func with[T any](locate func(string) (string, error), name string, do func(string) (T, error)) (T, error) {
	path, err := locate(name)
	if err != nil {
		var zero T
		return zero, err
	}
	return do(path)
}

// Open opens a file for reading.
func (f FS) Open(name string) (*os.File, error) { return with(f.Path, name, os.Open) }

// ReadFile reads a whole file.
func (f FS) ReadFile(name string) ([]byte, error) { return with(f.Path, name, os.ReadFile) }

// ReadOptional reads a file, and gives nil for one that does not exist.
func (f FS) ReadOptional(name string) ([]byte, error) {
	data, err := f.ReadFile(name)
	if Absent(err) {
		return nil, nil
	}
	return data, err
}

// ReadAtMost reads the first bytes of a file that may be endless.
func (f FS) ReadAtMost(name string, limit int) ([]byte, error) {
	file, err := f.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, int64(limit)))
}

// Stat describes a file, following links.
func (f FS) Stat(name string) (fs.FileInfo, error) { return with(f.Path, name, os.Stat) }

// Lstat describes a file or a link.
func (f FS) Lstat(name string) (fs.FileInfo, error) { return with(f.Entry, name, os.Lstat) }

// Readlink returns the target of a link.
func (f FS) Readlink(name string) (string, error) { return with(f.Entry, name, os.Readlink) }

// Exists reports whether a file can be found.
func (f FS) Exists(name string) bool {
	_, err := f.Stat(name)
	return err == nil
}

// List returns the paths in dir whose names match pattern, in name order. A
// missing directory is empty.
func (f FS) List(dir, pattern string) ([]string, error) {
	entries, err := with(f.Path, dir, os.ReadDir)
	if Absent(err) {
		return nil, nil
	}
	var paths []string
	for _, e := range entries {
		if ok, _ := filepath.Match(pattern, e.Name()); ok {
			paths = append(paths, filepath.Join(dir, e.Name()))
		}
	}
	return paths, err
}

// Absent reports whether err says that there is no such file.
func Absent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

// MkdirAll makes a directory durably. Missing parents get mode 0755.
func (f FS) MkdirAll(name string, mode fs.FileMode) error {
	path, err := f.Path(name)
	if err != nil {
		return err
	}
	return mkdirAll(path, mode)
}

func mkdirAll(path string, mode fs.FileMode) error {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return nil
	}
	if err := mkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	if err := os.MkdirAll(path, mode); err != nil {
		return err
	}
	return Sync(filepath.Dir(path))
}

// change alters one directory entry, and syncs the directory.
func (f FS) change(name string, do func(path string) error) error {
	path, err := f.Entry(name)
	if err != nil {
		return err
	}
	if err := mkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	if err := do(path); err != nil {
		return err
	}
	return Sync(filepath.Dir(path))
}

// WriteFile replaces a file or link atomically and durably. The file has its
// final mode from the moment that it exists.
func (f FS) WriteFile(name string, data []byte, mode fs.FileMode) error {
	return f.change(name, func(path string) error {
		file, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)),
			renameio.WithStaticPermissions(mode))
		if err != nil {
			return err
		}
		defer file.Cleanup() //nolint:errcheck // it removes the temporary file, and only after another error
		if _, err := file.Write(data); err != nil {
			return err
		}
		return file.CloseAtomicallyReplace()
	})
}

// Symlink makes name a link to target, atomically and durably.
func (f FS) Symlink(target, name string) error {
	return f.change(name, func(path string) error { return renameio.Symlink(target, path) })
}

// Rename durably gives a file another name in its directory.
func (f FS) Rename(from, to string) error {
	return f.change(to, func(path string) error {
		return os.Rename(filepath.Join(filepath.Dir(path), filepath.Base(from)), path)
	})
}

// Remove durably deletes a file or link, if it is there.
func (f FS) Remove(name string) error {
	if _, err := f.Lstat(name); Absent(err) {
		return nil
	}
	return f.change(name, os.Remove)
}

// RemoveAll durably deletes a tree, if it is there.
func (f FS) RemoveAll(name string) error {
	if _, err := f.Lstat(name); Absent(err) {
		return nil
	}
	return f.change(name, os.RemoveAll)
}

// Sync makes a file on this machine durable, or the entries of a directory.
func Sync(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}

// ReadOnly reports whether a file could not be made, because its file system is mounted read-only.
func (f FS) ReadOnly(name string) bool {
	dir := filepath.Dir(name)
	for dir != "/" && !f.Exists(dir) {
		dir = filepath.Dir(dir)
	}
	path, err := f.Path(dir)
	return err == nil && errors.Is(unix.Access(path, unix.W_OK), unix.EROFS)
}
