// Package tools finds or installs the real programs that judge the agent. They
// are cached outside the checkout, and shared by tests that run side by side.
package tools

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
)

// Cached returns a directory of the cache, which fill makes the first time.
func Cached(name string, fill func(dir string) error) (string, error) {
	base, err := os.UserCacheDir()
	if err != nil {
		base = os.TempDir()
	}
	dir := filepath.Join(base, "nodeagent-lab", name)
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return "", err
	}
	lock, err := os.Create(dir + ".lock")
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return "", err
	}
	if _, err := os.Stat(dir + ".done"); err == nil {
		return dir, nil
	}
	fmt.Fprintf(os.Stderr, "installing %s, once, into %s\n", name, dir)
	if err := os.RemoveAll(dir); err != nil {
		return "", err
	}
	if err := fill(dir); err != nil {
		return "", fmt.Errorf("installing %s: %w", name, err)
	}
	return dir, os.WriteFile(dir+".done", nil, 0o644)
}

// Output runs a command. Its error holds what the command said.
func Output(cmd *exec.Cmd) (string, error) {
	out, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("%s: %w\n%s%s", strings.Join(cmd.Args, " "), err, out, exit.Stderr)
	}
	return string(out), err
}

// Run is Output for a command that needs no set-up.
func Run(ctx context.Context, args ...string) (string, error) {
	return Output(exec.CommandContext(ctx, args[0], args[1:]...))
}

// GoProgram installs a Go program, given as PACKAGE@VERSION, and returns its path.
func GoProgram(ctx context.Context, pinned string) (string, error) {
	name, _, _ := strings.Cut(filepath.Base(pinned), "@")
	dir, err := Cached(filepath.Base(pinned), func(dir string) error {
		install := exec.CommandContext(ctx, "go", "install", pinned)
		install.Env = append(os.Environ(), "GOBIN="+dir)
		_, err := Output(install)
		return err
	})
	return filepath.Join(dir, name), err
}

// Module returns the top of the checkout.
func Module(ctx context.Context) (string, error) {
	dir, err := Run(ctx, "go", "list", "-m", "-f", "{{.Dir}}")
	return strings.TrimSpace(dir), err
}

// BuildAgent compiles the agent, as it is shipped, to path.
func BuildAgent(ctx context.Context, path string) error {
	return runMake(ctx, "build", "BINARY="+path)
}

func runMake(ctx context.Context, args ...string) error {
	module, err := Module(ctx)
	if err != nil {
		return err
	}
	_, err = Run(ctx, append([]string{"make", "-C", module}, args...)...)
	return err
}

// BuildPackage makes the deb or rpm for this machine's architecture in dir, which holds no other, and returns its path.
func BuildPackage(ctx context.Context, format, dir string, variables ...string) (string, error) {
	args := append([]string{"packages", "FORMATS=" + format, "ARCHES=" + runtime.GOARCH, "DIST=" + dir}, variables...)
	if err := runMake(ctx, args...); err != nil {
		return "", err
	}
	return onlyPackage(dir, format)
}

func onlyPackage(dir, format string) (string, error) {
	made, _ := filepath.Glob(dir + "/*." + format) // a bad pattern finds none
	if len(made) != 1 {
		return "", fmt.Errorf("%s holds %d packages", dir, len(made))
	}
	return made[0], nil
}

// Skip skips a test for want of something, except in CI, where that is a failure.
func Skip(t testing.TB, why string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatal(why)
	}
	t.Skip(why)
}

// DebianPackage returns a directory with the files of a package of this machine's Debian, which is not installed.
func DebianPackage(ctx context.Context, name string) (string, error) {
	return Cached("deb-"+name, func(dir string) error {
		_, err := Run(ctx, "sh", "-ec", `mkdir "$0"; cd "$0"; apt-get download -qq "$1"; dpkg -x ./*.deb .`, dir, name)
		return err
	})
}

// PrintedCommands returns the shell commands in what cluster new has printed for a cloud.
func PrintedCommands(advice string) string {
	_, rest, _ := strings.Cut(advice, "With those set, run:\n\n")
	commands, _, _ := strings.Cut(rest, "\n\n")
	return commands + "\n"
}
