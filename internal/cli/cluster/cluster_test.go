package cluster

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/metadata/clouds"
	"nodeagent/internal/plan"
)

func filesOf(t *testing.T, o Options) map[string]string {
	t.Helper()
	files, _, err := New(o, time.Now())
	if err != nil {
		t.Fatal(err)
	}
	texts := map[string]string{}
	for _, file := range files {
		texts[file.Path] = string(file.Data)
	}
	return texts
}

func TestTheTerraformIsTheCloudsOwnAndThenTheShared(t *testing.T) {
	for _, c := range clouds.All() {
		own, _ := filepath.Glob("terraform/" + string(c.Name) + "/*")
		shared, _ := filepath.Glob("terraform/*.tf")
		if (len(own) > 0) != (c.Terraform != nil) {
			t.Fatalf("%s has the files %q, and the trait %v", c.Name, own, c.Terraform)
		}
		if c.Terraform == nil {
			continue
		}
		written, want := filesOf(t, Options{Name: "orchard", Cloud: c.Name, Terraform: true}), map[string][]string{}
		for _, path := range slices.Concat(own, shared) {
			text, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			want[filepath.Base(path)] = append(want[filepath.Base(path)], string(text))
		}
		for name, parts := range want {
			if written[name] != strings.Join(parts, "\n") {
				t.Errorf("%s: %s is not made of its %d parts", c.Name, name, len(parts))
			}
		}
	}
}

func TestOnlyTheMastersDocumentHasKeys(t *testing.T) {
	files := filesOf(t, Options{Name: "orchard", Master: "api.test", Cloud: cloud.None})
	for _, key := range []string{"\nCA_KEY:", "\nETCD_CA_KEY:", "\nSERVICEACCOUNT_KEY:"} {
		if !strings.Contains(files["master.kube-env"], key) || strings.Contains(files["node.kube-env"], key) {
			t.Errorf("%q is misplaced among %q", key, slices.Collect(maps.Keys(files)))
		}
	}
}

func TestWriteChangesNothingIfAFileExists(t *testing.T) {
	dir := t.TempDir()
	if err := Write(dir, []plan.File{plan.Secret("b", []byte("old"))}); err != nil {
		t.Fatal(err)
	}
	err := Write(dir, []plan.File{plan.Secret("a", []byte("new")), plan.Secret("b", []byte("new"))})
	entries, _ := os.ReadDir(dir)
	if kept, _ := os.ReadFile(filepath.Join(dir, "b")); err == nil || len(entries) != 1 || string(kept) != "old" {
		t.Errorf("got %v, with %v and %q", err, entries, kept)
	}
}
