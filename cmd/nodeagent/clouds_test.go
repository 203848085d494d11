package main

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"nodeagent/internal/metadata/clouds"
)

// Code that needs to know how clouds differ gets a field in cloud.Traits.
func TestOnlyItsFoldersKnowACloud(t *testing.T) {
	registries := []string{
		"internal/metadata/clouds/clouds.go", "internal/metadata/sources.go", "internal/cloud/providers/providers.go",
	}
	// The Salt states call the registry's type of volume gce, on every cloud.
	allowed := map[string]string{"internal/pillar/table.go": "gce"}
	for path, literals := range stringLiterals(t, "cmd", "internal") {
		for _, c := range clouds.All() {
			folders := []string{"internal/metadata/" + string(c.Name) + "/", "internal/cloud/" + string(c.Name) + "/"}
			inFolders := func(path string) bool {
				return slices.ContainsFunc(folders, func(folder string) bool { return strings.HasPrefix(path, folder) })
			}
			if inFolders(path) || slices.Contains(registries, path) {
				continue
			}
			for _, literal := range literals {
				isImport := inFolders(strings.TrimPrefix(literal, "nodeagent/") + "/")
				isName := literal == string(c.Name) && literal != allowed[path]
				isScheme := literal == c.Bucket.Scheme && literal != ""
				if isImport || isName || isScheme {
					t.Errorf("%s has %q, which belongs in %s", path, literal, strings.Join(folders, " or "))
				}
			}
		}
	}
}

// stringLiterals returns those of each Go file that is not a test, with its imports among them.
func stringLiterals(t *testing.T, dirs ...string) map[string][]string {
	t.Chdir("../..")
	literals := map[string][]string{}
	read := func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		for node := range ast.Preorder(file) {
			if literal, ok := node.(*ast.BasicLit); ok && literal.Kind == token.STRING {
				text, _ := strconv.Unquote(literal.Value) // the parser has checked it
				literals[path] = append(literals[path], text)
			}
		}
		return nil
	}
	for _, dir := range dirs {
		if err := fs.WalkDir(os.DirFS("."), dir, read); err != nil {
			t.Fatal(err)
		}
	}
	return literals
}
