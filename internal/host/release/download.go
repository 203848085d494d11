package release

import (
	"context"
	"crypto/sha1" //nolint:gosec // old kube-envs carry no other hash
	"crypto/sha256"
	"crypto/sha512"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.uber.org/zap"

	"nodeagent/internal/await"
	"nodeagent/internal/config/settings"
	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/source/fetch"
	"nodeagent/internal/text/pattern"
	"nodeagent/internal/text/problem"
)

// made matches the directories that the agent makes in a store.
var made = pattern.Lazy(`^([0-9a-f]{40}|url-[0-9a-f]{32})(\.partial)?$`)

// wrongError means that a mirror served an archive with the wrong hash.
type wrongError struct{ error }

// localError is a failure that another mirror would not fix.
type localError struct{ error }

func (e localError) Unwrap() error { return e.error }

// Download tries the mirrors in turn, repeatedly, until one serves the archive
// or every mirror has either the wrong archive or none.
func (r Release) Download(ctx context.Context, root rootfs.FS, client *fetch.Client, log *zap.Logger) error {
	faults := make([]error, len(r.Mirrors))
	wrong := func(err error) bool { return errors.As(err, new(wrongError)) }
	wait := await.Wait{Log: log, What: "the download of " + settings.Shown(r.Mirrors[0])}
	return wait.Until(ctx, func(ctx context.Context) error {
		for i, mirror := range r.Mirrors {
			if wrong(faults[i]) {
				continue
			}
			faults[i] = r.from(ctx, root, client, log, mirror)
			switch {
			case faults[i] == nil || ctx.Err() != nil:
				return faults[i]
			case errors.As(faults[i], new(localError)), errors.As(faults[i], new(problem.List)):
				return await.Stop(faults[i])
			case wrong(faults[i]):
				log.Warn(faults[i].Error())
			}
		}
		hopeful := func(err error) bool { return !wrong(err) && !errors.Is(err, fetch.ErrNotFound) }
		if slices.ContainsFunc(faults, wrong) && !slices.ContainsFunc(faults, hopeful) {
			all := errors.Join(faults...)
			return await.Stop(fmt.Errorf("%s: no mirror has the right archive:\n%w", r.Variable, all))
		}
		return errors.Join(faults...)
	})
}

func (r Release) from(
	ctx context.Context, root rootfs.FS, client *fetch.Client, log *zap.Logger, mirror *url.URL,
) error {
	want, err := r.hashAt(ctx, client, mirror)
	if err != nil {
		return err
	}
	partial := r.Dir() + ".partial"
	dir, err := root.Path(partial)
	err = errors.Join(err, root.RemoveAll(partial), root.MkdirAll(partial, 0o755))
	if err != nil {
		return localError{err}
	}
	defer os.RemoveAll(dir)

	source := &transfer{ctx: ctx, client: client, url: mirror, log: log}
	defer source.close()
	sum := map[int]func() hash.Hash{40: sha1.New, 64: sha256.New, 128: sha512.New}[len(want)]()
	unpackErr, err := stream(source, sum, func(archive io.Reader) error { return r.unpack(archive, dir) })
	got := hex.EncodeToString(sum.Sum(nil))
	switch {
	case errors.As(unpackErr, new(localError)):
		return unpackErr
	case err != nil:
		return err
	case got != want:
		return wrongError{fmt.Errorf("%s has the hash %s, not %s", settings.Shown(mirror), got, want)}
	case unpackErr != nil:
		return localError{fmt.Errorf("%s has the right hash, but %w", settings.Shown(mirror), unpackErr)}
	}
	if err := install(dir, strings.TrimSuffix(dir, ".partial")); err != nil {
		return localError{err}
	}
	log.Info("downloaded "+settings.Shown(mirror), zap.Int64("MiB", source.offset>>20))
	return nil
}

// hashAt returns the user's hash, or else the one in the mirror's checksum file.
func (r Release) hashAt(ctx context.Context, client *fetch.Client, mirror *url.URL) (string, error) {
	if r.Hash != "" {
		return r.Hash, nil
	}
	var errs []error
	for _, ending := range []string{".sha512", ".sha256", ".sha1"} {
		beside := *mirror
		beside.Path, beside.RawPath = mirror.Path+ending, ""
		file, err := client.ReadSmall(ctx, &beside, 4096, fetch.Small{})
		if err != nil { // not only 404: a bucket answers 403 for a missing object
			errs = append(errs, err)
			continue
		}
		if hash, err := settings.ParseHash(append(strings.Fields(string(file.Data)), "")[0]); err == nil {
			return hash, nil
		}
		errs = append(errs, fmt.Errorf("%s holds no hash", settings.Shown(&beside)))
	}
	return "", fmt.Errorf("no hash is given, and there is no checksum file: %w", errs[0])
}

// install moves a whole directory into place. If a part of the same release is
// there, fetched for another role, it adds to that.
func install(from, to string) error {
	if err := rootfs.Sync(from); err != nil {
		return err
	}
	if _, err := os.Stat(to); err != nil {
		if err := os.Rename(from, to); err != nil {
			return err
		}
		return rootfs.Sync(filepath.Dir(to))
	}
	entries, err := os.ReadDir(from)
	for _, e := range entries {
		err = errors.Join(err, os.Rename(filepath.Join(from, e.Name()), filepath.Join(to, e.Name())))
	}
	return errors.Join(err, rootfs.Sync(to))
}
