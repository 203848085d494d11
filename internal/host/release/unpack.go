package release

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/klauspost/compress/gzip"
)

const (
	bufferSize = 1 << 20
	// maxUnpacked bounds what a mirror can write before its hash is known.
	maxUnpacked = 4 << 30
)

// stream feeds source to the hash and to unpack in parallel, and reads it to the end.
func stream(source io.Reader, sum io.Writer, unpack func(io.Reader) error) (unpackErr, err error) {
	r, w := io.Pipe()
	done := make(chan error, 1)
	go func() {
		err := unpack(bufio.NewReaderSize(r, bufferSize))
		if !errors.As(err, new(localError)) { // read on: a wrong hash is the likelier cause, and the better error
			_, _ = io.Copy(io.Discard, r)
		}
		r.CloseWithError(err)
		done <- err
	}()
	out := bufio.NewWriterSize(w, bufferSize)
	_, err = io.Copy(out, io.TeeReader(source, sum))
	if err == nil {
		err = out.Flush()
	}
	w.CloseWithError(err)
	return <-done, err
}

// unpack writes the wanted binaries straight into dir, under their base names.
// Links and directories are never made, so no entry can land outside it.
func (r Release) unpack(archive io.Reader, dir string) error {
	plain, err := gzip.NewReader(archive)
	if err != nil {
		return fmt.Errorf("is not a .tar.gz: %w", err)
	}
	entries, room := tar.NewReader(plain), int64(maxUnpacked)
	for {
		entry, err := entries.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return fmt.Errorf("is not a whole .tar.gz: %w", err)
		}
		if !r.wants(entry) {
			continue
		}
		room -= entry.Size
		if room < 0 {
			return errors.New("unpacks to more than 4 GiB")
		}
		if err := writeProgram(filepath.Join(dir, path.Base(entry.Name)), entries); err != nil {
			return err
		}
	}
	for _, name := range r.Needs {
		if _, err := os.Stat(filepath.Join(dir, name)); err != nil {
			return fmt.Errorf("holds no %s, which this host runs", name)
		}
	}
	return nil
}

func (r Release) wants(entry *tar.Header) bool {
	name := path.Base(entry.Name)
	if entry.Typeflag != tar.TypeReg || !filepath.IsLocal(entry.Name) || name == "." {
		return false
	}
	return slices.Contains(r.Needs, name) || slices.Contains(r.Keeps, name) || (r.Keeps == nil && entry.Mode&0o100 != 0)
}

func writeProgram(path string, content io.Reader) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o755)
	if err != nil {
		return localError{err}
	}
	_, err = io.Copy(file, content)
	err = errors.Join(err, file.Sync(), file.Close())
	if errors.As(err, new(*fs.PathError)) {
		return localError{err}
	}
	return err
}
