package yamltext

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"nodeagent/internal/text/pattern"
)

// Limits on what is read.
const (
	// MaxSize bounds a document, with its aliases expanded.
	MaxSize = 1 << 20
	// MaxDepth bounds the nesting of mappings and lists.
	MaxDepth = 32
)

// Error is a fault in YAML text. Line is 0 if it is unknown.
type Error struct {
	Line    int
	Message string
}

func (e *Error) Error() string { return e.Message }

// Parse returns the root of each document in data that is not empty. Aliases
// are replaced by what they stand for, so a reader meets none.
func Parse(data []byte) ([]*yaml.Node, *Error) {
	decoder := yaml.NewDecoder(bytes.NewReader(fromJSON(data)))
	budget := budget(MaxSize)
	var roots []*yaml.Node
	for {
		var doc yaml.Node
		if err := decoder.Decode(&doc); errors.Is(err, io.EOF) {
			return roots, nil
		} else if err != nil {
			return nil, SyntaxError(err, data)
		}
		if err := budget.expand(&doc, 0); err != nil {
			return nil, err
		}
		if root := doc.Content[0]; !IsNull(root) {
			roots = append(roots, root)
		}
	}
}

// IsNull reports whether a node is empty, or a bare null or tilde.
func IsNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.Tag == "!!null" }

// budget is the number of bytes that a document may still expand to.
type budget int

func (b *budget) expand(n *yaml.Node, depth int) *Error {
	if depth > MaxDepth {
		return &Error{n.Line, fmt.Sprintf("nested more than %d deep", MaxDepth)}
	}
	*b -= budget(max(len(n.Value), 1))
	if *b < 0 {
		return &Error{n.Line, "its aliases expand past the limit of 1 MiB"}
	}
	for i, child := range n.Content {
		if child.Kind == yaml.AliasNode {
			n.Content[i] = child.Alias
		}
		if err := b.expand(n.Content[i], depth+1); err != nil {
			return err
		}
	}
	return nil
}

var (
	errorLine  = pattern.Lazy(`(?s)^yaml: (?:line (\d+): )?(.*)`)
	anchorName = pattern.Lazy(`^unknown anchor '(.*)' referenced`)
	tooDeep    = pattern.Lazy(`^exceeded max depth.*`)
	// fromParser are the errors whose lines the library counts from 0.
	fromParser  = pattern.Lazy(`^did not find expected (',' or|key|'-' indicator|node content|<document start>)`)
	jsonEscapes = pattern.Lazy(`(?i)\\ud[89ab]..\\ud[c-f]..|\\.|[\x7f-\x9f\x{2028}\x{2029}\x{feff}\x{fffe}\x{ffff}]`)
)

// SyntaxError turns an error of the YAML parser into one that has the right line and quotes no value.
func SyntaxError(err error, data []byte) *Error {
	m := errorLine().FindStringSubmatch(err.Error())
	if m == nil {
		return &Error{Message: err.Error()}
	}
	line, _ := strconv.Atoi(m[1])
	if fromParser().MatchString(m[2]) {
		line++
	}
	// The library gives no line for an anchor, and quotes it, though it may be a password that starts with *.
	if anchor := anchorName().FindStringSubmatch(m[2]); anchor != nil {
		if before, _, found := bytes.Cut(data, []byte(" *"+anchor[1])); found {
			line = bytes.Count(before, []byte("\n")) + 1
		}
		return &Error{line, "a value starts with *, which YAML reads as an alias; put it in quotes"}
	}
	return &Error{line, tooDeep().ReplaceAllString(m[2], fmt.Sprintf("nested more than %d deep", MaxDepth))}
}

// fromJSON rewrites what is valid in JSON but not in YAML: characters escaped as UTF-16 surrogate pairs, and unescaped
// control characters and line breaks.
func fromJSON(data []byte) []byte {
	if !json.Valid(data) {
		return data
	}
	return jsonEscapes().ReplaceAllFunc(data, func(escape []byte) []byte {
		if r, _ := utf8.DecodeRune(escape); r != '\\' {
			return fmt.Appendf(nil, `\u%04x`, r)
		}
		if string(escape) == `\/` {
			return escape[1:]
		}
		var char string
		if len(escape) == 2 || json.Unmarshal([]byte(`"`+string(escape)+`"`), &char) != nil {
			return escape
		}
		return []byte(char)
	})
}
