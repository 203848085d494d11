// Package machine changes the running machine in the ways that no file does:
// its kernel, its container images and its pods.
package machine

import (
	"os"
	"strings"
)

// text reads a file of /proc or /sys. One that cannot be read says nothing.
func text(path string) string {
	data, _ := os.ReadFile(path)
	return strings.TrimSpace(string(data))
}
