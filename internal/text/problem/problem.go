// Package problem describes faults in the user's input: where each is, what is wrong and how to fix it. It does no I/O.
package problem

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Severity says whether a problem stops the run.
type Severity string

// The severities.
const (
	Error   Severity = "error"
	Warning Severity = "warning"
)

// Place locates a value. Any part may be unknown.
type Place struct {
	Source string `json:"source,omitempty"`
	Line   int    `json:"line,omitempty"`
	Name   string `json:"variable,omitempty"`
}

// Problem is one fault. Its message never quotes a secret variable, but may quote a secret that the
// user put in another variable.
type Problem struct {
	Severity Severity `json:"severity"`
	Place
	Message string `json:"message"`
}

func (p Problem) String() string {
	where := p.Source
	if p.Line > 0 {
		where += ":" + strconv.Itoa(p.Line)
	}
	parts := slices.DeleteFunc([]string{where, p.Name, p.Message}, func(s string) bool { return s == "" })
	return strings.Join(parts, ": ")
}

// List collects problems, so that the user sees them all at once. As an
// error, it means that the input was bad and nothing was changed.
type List []Problem

// New returns an error that consists of one problem.
func New(at Place, format string, args ...any) error {
	var l List
	l.Errorf(at, format, args...)
	return l
}

// Errorf adds a problem that stops the run.
func (l *List) Errorf(at Place, format string, args ...any) {
	*l = append(*l, Problem{Error, at, fmt.Sprintf(format, args...)})
}

// Warnf adds a problem that the run survives.
func (l *List) Warnf(at Place, format string, args ...any) {
	*l = append(*l, Problem{Warning, at, fmt.Sprintf(format, args...)})
}

// Count returns the number of problems of one severity.
func (l List) Count(s Severity) int {
	n := 0
	for _, p := range l {
		if p.Severity == s {
			n++
		}
	}
	return n
}

// Err returns the list if it holds an error, else nil.
func (l List) Err() error {
	if l.Count(Error) == 0 {
		return nil
	}
	return l
}

// Sorted returns the problems in the order of the documents, each once.
func (l List) Sorted() List {
	seen := map[Problem]bool{}
	out := slices.DeleteFunc(slices.Clone(l), func(p Problem) bool {
		repeat := seen[p]
		seen[p] = true
		return repeat
	})
	slices.SortStableFunc(out, func(a, b Problem) int {
		return cmp.Or(cmp.Compare(a.Source, b.Source), cmp.Compare(a.Line, b.Line))
	})
	return out
}

func (l List) Error() string {
	var lines []string
	for _, p := range l {
		if p.Severity == Error {
			lines = append(lines, p.String())
		}
	}
	return strings.Join(lines, "\n")
}
