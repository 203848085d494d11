package kubeenv

import (
	"bytes"

	"nodeagent/internal/text/pattern"
	"nodeagent/internal/text/problem"
)

// hereStart matches the line of a script that opens a here-document which is
// either written to a kube-env file or has kube-up's delimiter.
var hereStart = pattern.Lazy(`(?m)^[^#\n]*(?:` +
	`kube[_-]env[^\n<]*<<(-?) *['"\\]?(\w+)|` +
	`<<(-?) *['"\\]?(\w*KUBE_ENV\w*)|` +
	`<<(-?) *['"\\]?(\w+)[^\n]*kube[_-]env` +
	`).*\n`)

var innerStart = pattern.Lazy(`^[^#]*<<-? *['"\\]?(\w+)`)

// hereDocument extracts the kube-env from a script. It expands nothing: kube-up did not escape
// values, so they are literal.
func hereDocument(script document) (doc document, found bool, err error) {
	loc := hereStart().FindIndex(script.text)
	if loc == nil {
		return doc, false, nil
	}
	m := hereStart().FindSubmatch(script.text[loc[0]:loc[1]])
	stripTabs := len(m[1])+len(m[3])+len(m[5]) > 0
	delimiter := bytes.Join([][]byte{m[2], m[4], m[6]}, nil)
	opened := bytes.Count(script.text[:loc[1]], []byte("\n"))
	doc = document{source: script.source, offset: script.offset + opened}
	inner := false // a script in a value has opened its own, with the same delimiter
	for line := range bytes.Lines(script.text[loc[1]:]) {
		if stripTabs {
			line = bytes.TrimLeft(line, "\t")
		}
		if bytes.Equal(bytes.TrimSpace(line), delimiter) {
			if !inner || bytes.HasPrefix(line, delimiter) {
				return doc, true, nil
			}
			inner = false
		} else if m := innerStart().FindSubmatch(line); m != nil && bytes.Equal(m[1], delimiter) {
			inner = true
		}
		doc.text = append(doc.text, line...)
	}
	return doc, false, problem.New(script.at(opened),
		"the here-document never reaches its closing line %s; the script was cut short", delimiter)
}
