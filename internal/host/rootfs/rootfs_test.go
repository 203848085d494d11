package rootfs

import (
	"errors"
	"os"
	"slices"
	"testing"
)

func TestLinksCannotLeadOutOfTheRoot(t *testing.T) {
	outside, root := t.TempDir(), FS(t.TempDir())
	err := errors.Join(root.Symlink(outside, "/absolute"), root.Symlink("../../../../../.."+outside, "/relative"),
		root.WriteFile("/absolute/a", nil, 0o600), root.WriteFile("/relative/b", nil, 0o600))
	if err != nil {
		t.Fatal(err)
	}
	if escaped, _ := os.ReadDir(outside); len(escaped) > 0 {
		t.Errorf("wrote %v outside the root", escaped)
	}
	if got, err := root.List(outside, "*"); !slices.Equal(got, []string{outside + "/a", outside + "/b"}) {
		t.Errorf("the root has %q, %v", got, err)
	}
	if got, err := root.Resolve("/relative/b"); got != outside+"/b" {
		t.Errorf("resolved to %q, %v", got, err)
	}
}

func TestWritingAndRemovingActOnALinkAndNotItsTarget(t *testing.T) {
	root := FS(t.TempDir())
	err := errors.Join(root.WriteFile("/target", []byte("old"), 0o600),
		root.Symlink("/target", "/written"), root.WriteFile("/written", []byte("new"), 0o666),
		root.Symlink("/target", "/removed"), root.Remove("/removed"), root.Remove("/removed"))
	if err != nil {
		t.Fatal(err)
	}
	if data, err := root.ReadFile("/target"); string(data) != "old" {
		t.Errorf("the target has %q, %v", data, err)
	}
	if info, err := root.Lstat("/written"); err != nil || info.Mode() != 0o666 || root.Exists("/removed") {
		t.Errorf("got %v, %v", info, err)
	}
}

func TestOnlyAMissingFileIsOptional(t *testing.T) {
	root := FS(t.TempDir())
	if err := root.WriteFile("/dir/file", nil, 0o600); err != nil {
		t.Fatal(err)
	}
	for name, fails := range map[string]bool{"/absent": false, "/dir/file/below": false, "/dir": true} {
		if _, err := root.ReadOptional(name); (err != nil) != fails {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
