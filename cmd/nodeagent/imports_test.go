package main

import (
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"nodeagent/test/tools"
)

// kind is a group of packages in internal. docs/architecture.md describes each.
type kind struct {
	name string
	// packages are patterns. A package belongs to the first kind that matches it.
	packages string
	// imports names the other kinds that it may import from.
	imports string
}

var kinds = []kind{
	{"pure", `api config/* kube/kubeconfig metadata/aws metadata/cloud metadata/clouds metadata/gce metadata/openstack
		addonset backups pillar pki plan plan/* policy render render/* replace rollout rotation
		state taints text/* units upstream vmgroup window workload`, ""},
	{"plumbing", "await calllog logging", ""},
	{"adapter", "cloud cloud/* controlplane/addons etcd etcd/* host/* kube/* metadata metadata/* metadata/*/* " +
		"source source/* state/*", "pure plumbing"},
	{"controller", "controller controller/*", "pure plumbing adapter"},
	{"shared", "node/action node/health node/inventory node/outcome node/status", "pure plumbing adapter"},
	{"loop", "node/converge node/daemon", "pure plumbing adapter shared component"},
	{"component", "node/* controlplane/* controlplane/*/*", "pure plumbing adapter shared"},
	{"command", "agent cli/*", "pure plumbing adapter shared component loop"},
}

// betweenComponents lists the only imports of one component by another. Everything else goes through an interface.
var betweenComponents = []string{"controlplane/datastore controlplane/lock"}

// effects are the packages through which code does I/O.
var effects = []string{"os", "os/exec", "syscall", "net/http", "path/filepath", "golang.org/x/sys/unix",
	"go.uber.org/zap"}

func kindOf(pkg string) kind {
	for _, k := range kinds {
		for pattern := range strings.FieldsSeq(k.packages) {
			if matches, _ := path.Match(pattern, pkg); matches {
				return k
			}
		}
	}
	return kind{}
}

func mayImport(from, imported string) bool {
	source := kindOf(from)
	to, own := strings.CutPrefix(imported, "nodeagent/internal/")
	switch target := kindOf(to); {
	case !own:
		return source.name != "pure" || !slices.Contains(effects, imported)
	case source.name == "component" && target.name == "component":
		return slices.Contains(betweenComponents, from+" "+to)
	default:
		return target.name == source.name || slices.Contains(strings.Fields(source.imports), target.name)
	}
}

func TestPackagesImportOnlyWhatTheirKindMay(t *testing.T) {
	out, err := tools.Run(t.Context(), "go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`,
		"nodeagent/internal/...")
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(out) {
		imports := strings.Fields(line)
		from := strings.TrimPrefix(imports[0], "nodeagent/internal/")
		if kindOf(from).name == "" {
			t.Errorf("%s is of no kind; add it to the table", from)
		}
		for _, imported := range imports[1:] {
			if !mayImport(from, imported) {
				t.Errorf("%s, which is of the kind %q, may not import %s", from, kindOf(from).name, imported)
			}
		}
	}
}

func TestOnlyTheLoopAndItsStoreWriteTheState(t *testing.T) {
	var writers []string
	err := filepath.WalkDir("../../internal", func(name string, _ os.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go") {
			return err
		}
		source, err := os.ReadFile(name)
		calls := func(pkg, function string) bool {
			return strings.Contains(string(source), `"nodeagent/internal/`+pkg+`"`) &&
				strings.Contains(string(source), path.Base(pkg)+"."+function+"(")
		}
		if calls("state/store", "Save") || calls("host/files", "Commit") {
			writers = append(writers, strings.TrimPrefix(filepath.Dir(name), "../../internal/"))
		}
		return err
	})
	want := []string{"host/files", "node/converge", "node/recovery"} // The first is the transaction itself.
	if err != nil || !slices.Equal(slices.Compact(writers), want) {
		t.Errorf("the state is written by %v, not only by %v (%v)", writers, want, err)
	}
}
