// Package scheduler upgrades and converts scheduler policies that are kept in
// files. It writes only the policy that it is given, and a backup beside it.
package scheduler

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"nodeagent/internal/config/scheduler"
	"nodeagent/internal/text/problem"
	"nodeagent/internal/text/yamltext"
)

// Streams are a command's standard input, its results and its warnings.
type Streams struct {
	In       io.Reader
	Out, Err io.Writer
}

// Options say how to upgrade. Predicates and Priorities are paths, or empty.
type Options struct {
	From, To               string
	Predicates, Priorities string
	DryRun                 bool
}

// Upgrade rewrites the policy at path if it needs it, or makes one that is
// missing. Bad input is a problem.List, and changes nothing.
func Upgrade(path string, opts Options, std Streams) error {
	var problems problem.List
	req := scheduler.Request{From: opts.From, To: opts.To, Policy: scheduler.Text{At: problem.Place{Source: path}}}
	info, err := os.Stat(path)
	if path == "" || path == "-" || (err == nil && !info.Mode().IsRegular()) {
		return problem.New(req.Policy.At, "not a regular file; a policy is upgraded in place")
	}
	if !errors.Is(err, fs.ErrNotExist) {
		req.Policy = std.read(path, &problems)
	}
	if opts.Predicates != "" {
		req.Predicates = std.read(opts.Predicates, &problems)
	}
	if opts.Priorities != "" {
		req.Priorities = std.read(opts.Priorities, &problems)
	}
	if err := problems.Err(); err != nil {
		return err
	}
	upgraded, problems := scheduler.Upgrade(req)
	if err := std.report(problems); err != nil {
		return err
	}
	outcome := "No changes.\n"
	if upgraded.Data != nil && opts.DryRun {
		outcome = upgraded.Diff
	} else if upgraded.Data != nil {
		outcome, err = save(path, info, req.Policy.Data, upgraded.Data)
		if err != nil {
			return err
		}
	}
	_, err = io.WriteString(std.Out, outcome)
	return err
}

// Convert prints the KubeSchedulerConfiguration for the policy at path, where
// "-" is standard input. Bad input is a problem.List.
func Convert(path string, strict bool, std Streams) error {
	var problems problem.List
	text := std.read(path, &problems)
	if err := problems.Err(); err != nil {
		return err
	}
	config, problems := scheduler.Convert(text, strict)
	if err := std.report(problems); err != nil {
		return err
	}
	_, err := std.Out.Write(yamltext.Marshal(config))
	return err
}

// read reads at most one byte past the size limit, which is enough for the parser to reject an oversized file.
func (s Streams) read(path string, problems *problem.List) scheduler.Text {
	text, in := scheduler.Text{At: problem.Place{Source: "standard input"}}, s.In
	if path != "-" {
		text.At.Source = path
		file, err := os.Open(path)
		if err != nil {
			problems.Errorf(text.At, "cannot be read: %v", errors.Unwrap(err))
			return text
		}
		defer file.Close()
		in = file
	}
	var err error
	text.Data, err = io.ReadAll(io.LimitReader(in, yamltext.MaxSize+1))
	if err != nil {
		problems.Errorf(text.At, "cannot be read: %v", err)
	}
	return text
}

// report prints the warnings and returns the errors, so each is shown once.
func (s Streams) report(problems problem.List) error {
	var errs problem.List
	for _, p := range problems.Sorted() {
		if p.Severity == problem.Warning {
			fmt.Fprintln(s.Err, "warning:", p)
		} else {
			errs = append(errs, p)
		}
	}
	return errs.Err()
}
