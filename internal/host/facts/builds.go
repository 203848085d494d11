package facts

import (
	"crypto/sha256"
	"fmt"
	"io"
	"sync"

	"nodeagent/internal/host/rootfs"
)

// ends is how much of each end of a binary is read. The linker puts a hash of
// all its input at the start, so the rest, of up to 150 MB, would add nothing.
const ends = 64 << 10

// Builds fingerprints binaries. It reads a file again only after the file has changed. Its zero value is ready for use.
type Builds struct {
	mu    sync.Mutex
	known map[string]knownBuild
}

type knownBuild struct {
	stamp rootfs.Stamp
	build string
}

// Of returns a fingerprint that is the same for every copy of a binary, or "" if there is none at path.
func (b *Builds) Of(root rootfs.FS, path string) string {
	info, err := root.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return ""
	}
	stamp := rootfs.StampOf(info)
	b.mu.Lock()
	defer b.mu.Unlock()
	if known := b.known[path]; known.stamp == stamp {
		return known.build
	}
	build := readBuild(root, path, info.Size())
	if build != "" && !stamp.TooNew() {
		if b.known == nil {
			b.known = map[string]knownBuild{}
		}
		b.known[path] = knownBuild{stamp, build}
	}
	return build
}

func readBuild(root rootfs.FS, path string, size int64) string {
	file, err := root.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	sum := sha256.New()
	head, tail := io.NewSectionReader(file, 0, ends), io.NewSectionReader(file, max(size-ends, 0), ends)
	if _, err := io.Copy(sum, io.MultiReader(head, tail)); err != nil {
		return ""
	}
	return fmt.Sprintf("%d-%.8x", size, sum.Sum(nil))
}
