// Package pattern compiles a regular expression when it is first used. Compiled
// at start-up, the agent's would take a good part of a boot's CPU time.
package pattern

import (
	"regexp"
	"sync"
)

// Lazy returns a function that gives the compiled expression.
func Lazy(expression string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expression) })
}
