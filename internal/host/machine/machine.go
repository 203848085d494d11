// Package machine changes the running machine in the ways that no file does:
// its kernel, firewall, console, container images and pods.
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
