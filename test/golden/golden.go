// Package golden compares what a test made with a file in the repository.
// With UPDATE=1 in the environment it rewrites the file instead.
package golden

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/aymanbagabas/go-udiff"
)

// Updating reports whether files are being rewritten.
func Updating() bool { return os.Getenv("UPDATE") == "1" }

// Check fails the test unless the file holds got.
func Check(t testing.TB, path string, got []byte) {
	t.Helper()
	if Updating() {
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, got, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	want, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if string(want) != string(got) {
		t.Errorf("%s is stale; if the change is meant, run make generate\n%s", path,
			udiff.Unified("want", "got", string(want), string(got)))
	}
}
