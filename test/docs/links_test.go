package docs

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

var (
	link       = regexp.MustCompile(`\]\(([^)\s]+)[^)]*\)`)
	heading    = regexp.MustCompile(`(?m)^#+ +(.*?) *$`)
	inlineCode = regexp.MustCompile("`[^`\n]*`")
	notInSlug  = regexp.MustCompile(`[^\pL\pN _-]`)
)

// anchors returns the anchors that GitHub gives a page's headings.
func anchors(markdown string) (all []string) {
	seen := map[string]int{}
	for _, match := range heading.FindAllStringSubmatch(fenced.ReplaceAllString(markdown, ""), -1) {
		title := strings.ToLower(link.ReplaceAllString(match[1], ""))
		slug := strings.ReplaceAll(notInSlug.ReplaceAllString(title, ""), " ", "-")
		if n := seen[slug]; n > 0 {
			all = append(all, fmt.Sprint(slug, "-", n))
		} else {
			all = append(all, slug)
		}
		seen[slug]++
	}
	return all
}

// localLinks leaves out links to other sites, because tests do not use the network.
func localLinks(markdown string) (targets []string) {
	prose := inlineCode.ReplaceAllString(fenced.ReplaceAllString(markdown, ""), "")
	for _, match := range link.FindAllStringSubmatch(prose, -1) {
		if !strings.Contains(match[1], "://") {
			targets = append(targets, match[1])
		}
	}
	return targets
}

func read(t *testing.T, files fs.FS, name string) string {
	t.Helper()
	text, err := fs.ReadFile(files, name)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func brokenLinks(t *testing.T, files fs.FS, page string) (broken []string) {
	t.Helper()
	for _, target := range localLinks(read(t, files, page)) {
		name, anchor, hasAnchor := strings.Cut(target, "#")
		file := page
		if name != "" {
			file = path.Join(path.Dir(page), name)
		}
		_, err := fs.Stat(files, file)
		if err != nil || (hasAnchor && !slices.Contains(anchors(read(t, files, file)), anchor)) {
			broken = append(broken, target)
		}
	}
	return broken
}

func pages(t *testing.T, pattern string) []string {
	t.Helper()
	names, err := fs.Glob(os.DirFS(root), pattern)
	if err != nil || len(names) == 0 {
		t.Fatalf("no page matches %s: %v", pattern, err)
	}
	return names
}

func TestLinks(t *testing.T) {
	for _, page := range slices.Concat(pages(t, "*.md"), pages(t, "docs/*.md")) {
		for _, target := range brokenLinks(t, os.DirFS(root), page) {
			t.Errorf("%s links to %s, which does not exist", page, target)
		}
	}
}

func TestTheReadmeListsEveryPage(t *testing.T) {
	listed := localLinks(read(t, os.DirFS(root), "README.md"))
	for _, page := range pages(t, "docs/*.md") {
		if !slices.Contains(listed, page) {
			t.Errorf("README.md has no link to %s", page)
		}
	}
}

func TestBrokenLinksAreFound(t *testing.T) {
	files := fstest.MapFS{
		"b.md": {Data: []byte("# The `etcd` disk's size\n## Twice\n## Twice\n```sh\n# comment\n```\n")},
		"docs/a.md": {Data: []byte("# Top\n" +
			"[1](#top) [2](../b.md#the-etcd-disks-size) [3](../b.md#twice-1) [4](https://example.com) `[5](code)`\n" +
			"[6](b.md) [7](#gone) [`8`](../b.md#comment) [9](../b.md#twice-2)\n")},
	}
	want := []string{"b.md", "#gone", "../b.md#comment", "../b.md#twice-2"}
	if got := brokenLinks(t, files, "docs/a.md"); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
