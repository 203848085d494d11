// Package command runs the host's programs, never through a shell.
package command

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"path"
	"strings"
	"time"
)

// Run returns what a program printed. Its error ends with the program's last
// line on standard error, and wraps an *exec.ExitError.
func Run(ctx context.Context, program string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, program, args...)
	var stderr bytes.Buffer
	cmd.Stderr, cmd.WaitDelay = &stderr, time.Second
	out, err := cmd.Output()
	if err != nil {
		lines := strings.Split(strings.TrimSpace(stderr.String()), "\n")
		err = fmt.Errorf("%s: %w%s", path.Base(program), err, strings.TrimSuffix(": "+lines[len(lines)-1], ": "))
	}
	return strings.TrimSpace(string(out)), err
}
