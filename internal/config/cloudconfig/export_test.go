package cloudconfig

import (
	"nodeagent/internal/config/kubeenv"
	"nodeagent/internal/text/problem"
)

var Quote = quote

// Unchecked returns the file that the variables give, even if Render refuses them.
func Unchecked(f *Format, vars kubeenv.Vars) []byte {
	return fromVariables(f, vars, new(problem.List)).text()
}

// WithEveryKey returns a file in which each key has an example of its kind.
func WithEveryKey(f *Format, example func(Kind) string) (File, problem.List) {
	var problems problem.List
	c := newConfig(f, &problems)
	for name, keys := range f.Sections {
		id := SectionID{Name: name}
		if name == f.Labelled {
			id.Label = "one"
		}
		for key, k := range keys {
			c.set(problem.Place{}, id, key, []string{example(k)})
		}
	}
	return File{Path: f.Path, Data: c.text()}, problems
}
