// Command mutate checks that the tests of the packages that decide can fail. It makes one small wrong change (a
// mutant) at a time, and runs the package's tests against it. Run it with `make mutate`.
//
// Each package's tests are compiled once, with all mutants behind a run-time switch. The source is not modified.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
)

// minCaught is the percentage of mutants that the tests must catch.
const minCaught = 90

func main() {
	match := flag.String("match", "", "run only the mutants whose `description` matches this regular expression")
	flag.Parse()
	if err := run(*match); err != nil {
		fmt.Fprintln(os.Stderr, "mutate:", err)
		os.Exit(1)
	}
}

func run(match string) error {
	only, err := regexp.Compile(match)
	if err != nil {
		return fmt.Errorf("-match: %w", err)
	}
	var all []mutant
	for _, t := range targets {
		mutants, err := t.test(only)
		if err != nil {
			return fmt.Errorf("%s: %w", t.dir, err)
		}
		if len(mutants) > 0 {
			fmt.Printf("%s: %s\n", t.dir, summary(mutants))
		}
		all = append(all, mutants...)
	}
	return judge(os.Stdout, all)
}

func count(mutants []mutant, o outcome) int {
	return len(slices.DeleteFunc(slices.Clone(mutants), func(m mutant) bool { return m.outcome != o }))
}

func summary(mutants []mutant) string {
	caught := len(mutants) - count(mutants, survived)
	return fmt.Sprintf("caught %d of %d mutants (%.1f%%), %d of them by a timeout",
		caught, len(mutants), 100*float64(caught)/float64(len(mutants)), count(mutants, timedOut))
}

// judge lists the survivors, and returns an error if they are too many or one of them is critical.
// A mutant that is listed as equivalent still counts as a survivor.
func judge(out io.Writer, mutants []mutant) error {
	if len(mutants) == 0 {
		return errors.New("there are no mutants")
	}
	var problems []error
	for _, m := range mutants {
		switch {
		case m.outcome == failed && m.equivalent != "":
			problems = append(problems, fmt.Errorf("listed as equivalent, but the tests catch it: %s", m))
		case m.outcome != survived:
		case m.equivalent != "":
			fmt.Fprintf(out, "equivalent: %s (%s)\n", m, m.equivalent)
		case m.critical:
			problems = append(problems, fmt.Errorf("a critical mutant survived: %s", m))
		default:
			fmt.Fprintf(out, "survived: %s\n", m)
		}
	}
	fmt.Fprintf(out, "total: %s\n", summary(mutants))
	if 100*(len(mutants)-count(mutants, survived)) < minCaught*len(mutants) {
		problems = append(problems, fmt.Errorf("the tests catch fewer than %d%% of the mutants", minCaught))
	}
	return errors.Join(problems...)
}
