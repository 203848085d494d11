package tools

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
)

// ErrNoCommit says that neither the checkout nor its origin has a commit.
var ErrNoCommit = errors.New("the checkout lacks the commit, and cannot fetch it")

// ReleasedPackage returns the path of the .deb that a commit builds, with its own Makefile and under a version.
// The commit is given by its whole hash, as git fetches no shorter one.
func ReleasedPackage(ctx context.Context, commit, version string) (string, error) {
	dir, err := Cached("nodeagent-"+version+"-"+commit, func(dir string) error {
		source := filepath.Join(dir, "source")
		if err := export(ctx, commit, source); err != nil {
			return err
		}
		_, err := Run(ctx, "make", "-C", source, "packages",
			"FORMATS=deb", "ARCHES="+runtime.GOARCH, "DIST="+dir, "VERSION="+version)
		return errors.Join(err, os.RemoveAll(source))
	})
	if err != nil {
		return "", err
	}
	return onlyPackage(dir, "deb")
}

// export writes a commit's files to a directory. It fetches a commit that a shallow clone lacks.
func export(ctx context.Context, commit, dir string) error {
	module, err := Module(ctx)
	if err != nil {
		return err
	}
	git := func(args ...string) error {
		_, err := Run(ctx, append([]string{"env", "GIT_TERMINAL_PROMPT=0", "git", "-C", module}, args...)...)
		return err
	}
	if git("cat-file", "-e", commit) != nil {
		if err := git("fetch", "--no-tags", "--no-write-fetch-head", "origin", commit); err != nil {
			return fmt.Errorf("%w: %w", ErrNoCommit, err)
		}
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	archive := filepath.Join(dir, "source.tar")
	if err := git("archive", "--output="+archive, commit); err != nil {
		return err
	}
	_, err = Run(ctx, "tar", "-C", dir, "-xf", archive)
	return err
}
