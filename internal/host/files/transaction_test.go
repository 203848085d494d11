package files

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/plan"
	"nodeagent/internal/plan/step"
	"nodeagent/internal/state/store"
)

func generation(n int) []plan.File {
	text := fmt.Append(nil, n)
	files := []plan.File{
		plan.Public("/etc/a", text), plan.Secret("/etc/deep/b", text), plan.Link("/etc/link", string(text)),
		plan.Public("/etc/only-in-"+string(text), text),
	}
	if n == 2 {
		files = append(files, plan.Public("/etc/theirs", text))
	}
	return plan.InStep(step.Services, files...)
}

func commit(t *testing.T, root rootfs.FS, n int) {
	st, err := store.Load(root)
	if err != nil {
		t.Fatal(err)
	}
	batch := Batch{Files: generation(n), Steps: step.All()}
	batch.Changes, err = Compare(root, st, batch.Steps, batch.Files)
	if err != nil {
		t.Fatal(err)
	}
	st.Current = n
	if err := Commit(root, st, batch); err != nil {
		t.Fatal(err)
	}
}

func contents(t *testing.T, root rootfs.FS) map[string]string {
	all := map[string]string{}
	err := filepath.WalkDir(string(root), func(path string, d fs.DirEntry, err error) error {
		if info, _ := os.Lstat(path); err == nil && !d.IsDir() {
			data, _ := os.ReadFile(path)
			link, _ := os.Readlink(path)
			all[strings.TrimPrefix(path, string(root))] = fmt.Sprint(info.Mode(), link, string(data))
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return all
}

func upTo(t *testing.T, n int) rootfs.FS {
	root := rootfs.FS(t.TempDir())
	if err := root.WriteFile("/etc/theirs", []byte("the image's"), 0o640); err != nil {
		t.Fatal(err)
	}
	for i := 1; i <= n; i++ {
		commit(t, root, i)
	}
	return root
}

// killAt stops do before its nth write, and reports whether it got that far.
// Nothing that the transaction defers writes, so this is as good as a kill.
func killAt(n int, do func()) (killed bool) {
	type kill struct{}
	beforeWrite = func() {
		if n--; n < 0 {
			panic(kill{})
		}
	}
	defer func() {
		beforeWrite = func() {}
		r := recover()
		_, killed = r.(kill)
		if r != nil && !killed {
			panic(r)
		}
	}()
	do()
	return false
}

// Generation 2 replaces a file of the image's, and generation 3 puts it back.
func TestKillAtEveryWrite(t *testing.T) {
	for target := 2; target <= 3; target++ {
		before, after := contents(t, upTo(t, target-1)), contents(t, upTo(t, target))
		undone, finished := 0, 0
		for n := 0; ; n++ {
			root := upTo(t, target-1)
			if !killAt(n, func() { commit(t, root, target) }) {
				break
			}
			// The recovery is killed at each of its writes too.
			for m := 0; killAt(m, func() {
				if _, err := Recover(root); err != nil {
					t.Fatal(err)
				}
			}); m++ {
				t.Log("recovery killed at write", m)
			}
			switch got := contents(t, root); {
			case maps.Equal(got, before):
				undone++
			case maps.Equal(got, after):
				finished++
			default:
				t.Fatalf("a kill at write %d left a mix: %q", n, got)
			}
		}
		if undone < 10 || finished < 5 {
			t.Errorf("only %d kills were undone and %d finished", undone, finished)
		}
	}
	if got := contents(t, upTo(t, 3))["/etc/theirs"]; got != "-rw-r-----the image's" {
		t.Errorf("the image's file came back as %q", got)
	}
}
