// Package docs reads the manual, so that tests can run its commands as they are written. Its own tests check the
// manual's links. It only reads files.
package docs

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// root is the repository, as seen from a package directly under test/.
const root = "../.."

// fenced matches a code block. The groups are its indentation, its language and its text.
var fenced = regexp.MustCompile("(?ms)^( *)```(\\w*)\n(.*?)^ *```$")

// Block returns the code block of a page under docs/ that contains some words.
// It fails unless exactly one block does, so that an edit to the page cannot silently change what a test runs.
func Block(page, words string) (string, error) {
	text, err := os.ReadFile(filepath.Join(root, "docs", page))
	if err != nil {
		return "", fmt.Errorf("reading the manual: %w", err)
	}
	found := blocksWith(string(text), words)
	if len(found) != 1 {
		return "", fmt.Errorf("docs/%s has %d code blocks with %q, and must have one", page, len(found), words)
	}
	return found[0], nil
}

// blocksWith removes the indentation that a block has inside a list. Sample output, marked as text, is left out.
// The words may end in a line break, to tell a command from a longer one.
func blocksWith(markdown, words string) (blocks []string) {
	for _, match := range fenced.FindAllStringSubmatch(markdown, -1) {
		indent, language := match[1], match[2]
		var block strings.Builder
		for line := range strings.Lines(match[3]) {
			block.WriteString(strings.TrimPrefix(line, indent))
		}
		if language != "text" && strings.Contains(block.String(), words) {
			blocks = append(blocks, block.String())
		}
	}
	return blocks
}
