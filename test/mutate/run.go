package main

import (
	"bytes"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"time"
)

// switchSource is added to each mutated package. It defines the functions that the rewritten code calls.
//
//go:embed switch.go.txt
var switchSource string

type outcome int

const (
	survived outcome = iota
	failed
	timedOut
)

type mutant struct {
	// id selects the mutant at run time. 0 selects the original code.
	id int
	// place is FILE:LINE, and change says what is different there.
	place, function, change string
	critical                bool
	// equivalent is the reason why no test can catch the mutant, if the target gives one.
	equivalent string
	outcome    outcome
}

func (m mutant) key() string    { return m.function + ": " + m.change }
func (m mutant) String() string { return m.place + ": " + m.key() }

// test runs the target's tests against each of its mutants that matches only.
func (t target) test(only *regexp.Regexp) ([]mutant, error) {
	mutants, sources, err := t.instrument()
	if err != nil {
		return nil, err
	}
	if err := t.classify(mutants); err != nil {
		return nil, err
	}
	mutants = slices.DeleteFunc(mutants, func(m mutant) bool { return !only.MatchString(m.String()) })
	if len(mutants) == 0 {
		return nil, nil
	}
	work, err := os.MkdirTemp("", "mutate")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(work)
	if err := t.compile(work, sources); err != nil {
		return nil, err
	}
	began := time.Now()
	if output, err := t.command(context.Background(), work, 0).CombinedOutput(); err != nil {
		return nil, fmt.Errorf("the tests fail without any mutant: %w\n%s", err, output)
	}
	// The limit is generous, because a slow machine must not make a survivor look caught.
	return mutants, t.runAll(work, mutants, time.Minute+20*time.Since(began))
}

func (t target) runAll(work string, mutants []mutant, limit time.Duration) error {
	var workers sync.WaitGroup
	errs, slots := make([]error, len(mutants)), make(chan struct{}, runtime.GOMAXPROCS(0))
	for i := range mutants {
		slots <- struct{}{}
		workers.Go(func() {
			defer func() { <-slots }()
			ctx, cancel := context.WithTimeout(context.Background(), limit)
			defer cancel()
			err := t.command(ctx, work, mutants[i].id).Run()
			switch exit, ran := errors.AsType[*exec.ExitError](err); {
			case err == nil:
			case ctx.Err() != nil:
				mutants[i].outcome = timedOut
			case ran && exit.Exited():
				mutants[i].outcome = failed
			default:
				errs[i] = fmt.Errorf("%s: %w", mutants[i], err)
			}
		})
	}
	workers.Wait()
	return errors.Join(errs...)
}

func (t target) command(ctx context.Context, work string, id int) *exec.Cmd {
	cmd := exec.CommandContext(ctx, filepath.Join(work, "test"), "-test.failfast", "-test.run="+t.tests)
	cmd.Dir = t.dir
	cmd.Env = append(os.Environ(), "MUTANT="+strconv.Itoa(id), "GOMAXPROCS=1", "TMPDIR="+work)
	return cmd
}

// classify marks the critical and the equivalent mutants. It fails if the target names code that no longer exists.
func (t target) classify(mutants []mutant) error {
	seen := map[string]bool{}
	for i, m := range mutants {
		mutants[i].critical, mutants[i].equivalent = slices.Contains(t.critical, m.function), t.equivalent[m.key()]
		seen[m.function], seen[m.key()] = true, true
	}
	var problems []error
	for _, name := range slices.Concat(t.critical, slices.Sorted(maps.Keys(t.equivalent))) {
		if !seen[name] {
			problems = append(problems, fmt.Errorf("no mutant matches %q; update test/mutate/targets.go", name))
		}
	}
	return errors.Join(problems...)
}

func goTool(args ...string) ([]byte, error) {
	var stderr bytes.Buffer
	cmd := exec.Command("go", args...)
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("go %s: %w\n%s", args[0], err, &stderr)
	}
	return output, nil
}

// compile builds the test binary in work, with the given sources in place of the files at their paths.
func (t target) compile(work string, sources map[string][]byte) error {
	replace := map[string]string{}
	for path, source := range sources {
		replace[path] = filepath.Join(work, filepath.Base(path))
		if err := os.WriteFile(replace[path], source, 0o600); err != nil {
			return err
		}
	}
	overlay, err := json.Marshal(map[string]any{"Replace": replace})
	if err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(work, "overlay.json"), overlay, 0o600); err != nil {
		return err
	}
	_, err = goTool("test", "-c", "-vet=off", "-overlay", filepath.Join(work, "overlay.json"),
		"-o", filepath.Join(work, "test"), "./"+t.dir)
	return err
}

type listedPackage struct {
	ImportPath, Name, Dir, Export string
	GoFiles                       []string
}

// list returns the target's package, and the export data file of each of its dependencies.
func (t target) list() (p listedPackage, exports map[string]string, err error) {
	output, err := goTool("list", "-export", "-deps", "-json=ImportPath,Name,Dir,Export,GoFiles", "./"+t.dir)
	if err != nil {
		return p, nil, err
	}
	exports = map[string]string{}
	for decoder := json.NewDecoder(bytes.NewReader(output)); decoder.More(); {
		p = listedPackage{} // The package itself comes last.
		if err := decoder.Decode(&p); err != nil {
			return p, nil, fmt.Errorf("go list: %w", err)
		}
		exports[p.ImportPath] = p.Export
	}
	return p, exports, nil
}

// instrument returns the target's mutants, and the rewritten sources that contain them, by path.
func (t target) instrument() ([]mutant, map[string][]byte, error) {
	p, exports, err := t.list()
	if err != nil {
		return nil, nil, err
	}
	fset, sources := token.NewFileSet(), map[string][]byte{}
	var files []*ast.File
	for _, name := range p.GoFiles {
		path := filepath.Join(p.Dir, name)
		if sources[path], err = os.ReadFile(path); err != nil {
			return nil, nil, err
		}
		file, err := parser.ParseFile(fset, path, sources[path], parser.SkipObjectResolution)
		if err != nil {
			return nil, nil, err
		}
		files = append(files, file)
	}
	info := &types.Info{Types: map[ast.Expr]types.TypeAndValue{}}
	open := func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) }
	config := types.Config{Importer: importer.ForCompiler(fset, "gc", open)}
	if _, err := config.Check(p.ImportPath, fset, files, info); err != nil {
		return nil, nil, err
	}
	var mutants []mutant
	for _, file := range files {
		f := fset.File(file.Pos())
		r := newRewriter(f, sources[f.Name()], info, &mutants)
		r.name = filepath.Join(t.dir, filepath.Base(f.Name()))
		for _, decl := range file.Decls {
			if name := nameOf(decl); name != "" && (!t.onlyCritical || slices.Contains(t.critical, name)) {
				r.mutate(name, decl)
			}
		}
		sources[f.Name()] = r.result()
	}
	sources[filepath.Join(p.Dir, "mutant_switch.go")] = []byte("package " + p.Name + "\n" + switchSource)
	return mutants, sources, nil
}

// nameOf returns the name of a function, method or variable, or "" for any other declaration.
func nameOf(decl ast.Decl) string {
	switch d := decl.(type) {
	case *ast.FuncDecl:
		if d.Recv == nil {
			return d.Name.Name
		}
		receiver := d.Recv.List[0].Type
		if pointer, ok := receiver.(*ast.StarExpr); ok {
			receiver = pointer.X
		}
		return types.ExprString(receiver) + "." + d.Name.Name
	case *ast.GenDecl:
		if d.Tok == token.VAR && len(d.Specs) > 0 {
			return d.Specs[0].(*ast.ValueSpec).Names[0].Name
		}
	}
	return ""
}
