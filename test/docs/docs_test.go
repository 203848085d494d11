package docs

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"testing"
)

func TestBlocksLoseTheirListIndentation(t *testing.T) {
	const page = "1. Step\n\n   ```yaml\n   a:\n     b: wanted\n   ```\n\n```text\nwanted\n```\n\n```sh\nother\n```\n"
	if got, want := blocksWith(page, "wanted"), []string{"a:\n  b: wanted\n"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestBlockNeedsExactlyOneMatch(t *testing.T) {
	for _, words := range []string{"nodeagent", "words that no block has"} {
		if block, err := Block("recovery.md", words); err == nil {
			t.Errorf("%q selected the block %q", words, block)
		}
	}
}

// blockCall matches the page and the words of a call such as w.block("fleet.md", "DRAIN_ON_NOTICE").
var blockCall = regexp.MustCompile(`"([\w-]+\.md)",\s+("(?:[^"\\]|\\.)*"|` + "`[^`]*`)")

// The lab needs root and takes a long time, so this finds a block that has gone missing without running the lab.
func TestTheLabFindsItsBlocks(t *testing.T) {
	sources, err := filepath.Glob(filepath.Join(root, "test/lab/*_test.go"))
	if err != nil {
		t.Fatal(err)
	}
	calls := 0
	for _, source := range sources {
		text, err := os.ReadFile(source)
		if err != nil {
			t.Fatal(err)
		}
		for _, call := range blockCall.FindAllStringSubmatch(string(text), -1) {
			calls++
			words, err := strconv.Unquote(call[2])
			if err == nil {
				_, err = Block(call[1], words)
			}
			if err != nil {
				t.Errorf("%s: %v", source, err)
			}
		}
	}
	if calls == 0 {
		t.Error("no test in the lab reads the manual")
	}
}
