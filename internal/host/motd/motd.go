// Package motd maintains the agent's status line in /etc/motd. It leaves the rest of that file unchanged.
package motd

import (
	"bytes"
	"io/fs"

	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/plan"
)

const prefix = "nodeagent: "

// Set replaces the agent's line. An empty one removes it.
func Set(root rootfs.FS, line string) error {
	path, err := root.Resolve(plan.Motd)
	if err != nil {
		return err
	}
	old, err := root.ReadOptional(path)
	if err != nil {
		return err
	}
	// The agent's line goes first, so the rest needs no line end added.
	var text []byte
	if line != "" {
		text = []byte(prefix + line + "\n")
	}
	for theirs := range bytes.Lines(old) {
		if !bytes.HasPrefix(theirs, []byte(prefix)) {
			text = append(text, theirs...)
		}
	}
	mode := fs.FileMode(0o644)
	if info, err := root.Stat(path); err == nil {
		mode = info.Mode()
	}
	switch {
	case bytes.Equal(text, old):
		return nil
	case len(text) == 0:
		return root.Remove(path)
	}
	return root.WriteFile(path, text, mode)
}
