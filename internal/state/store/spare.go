package store

import (
	"bytes"
	"errors"
	"fmt"
	"path"
	"slices"

	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/plan"
	"nodeagent/internal/state"
)

// Each record is stored twice, because nothing else can tell a rollback what to restore.

// ErrDamaged says that neither copy of a record can be understood.
var ErrDamaged = errors.New("is corrupt")

// WithSpares returns records, and then their second copies.
func WithSpares(records ...plan.File) []plan.File {
	all := slices.Clone(records)
	for _, f := range records {
		f.Path = state.SparePath(f.Path)
		all = append(all, f)
	}
	return all
}

func read[T any](root rootfs.FS, name string, parse func([]byte) (T, error)) (T, error) {
	value, _, err := readCopy(root, name, parse)
	if err != nil {
		if spare, _, spareErr := readCopy(root, state.SparePath(name), parse); spareErr == nil {
			return spare, nil
		}
	}
	return value, err
}

func readCopy[T any](root rootfs.FS, name string, parse func([]byte) (T, error)) (value T, data []byte, err error) {
	data, err = root.ReadFile(name)
	if err != nil {
		return value, nil, err
	}
	value, err = parse(data)
	if err != nil {
		return value, nil, fmt.Errorf("%s %w: %w", name, ErrDamaged, err)
	}
	return value, data, nil
}

// list returns the records in a directory that have either copy.
func list(root rootfs.FS, dir, pattern string) ([]string, error) {
	names, err := root.List(dir, pattern)
	spares, _ := root.List(state.SparePath(dir), pattern) // an unreadable directory counts as empty
	for _, spare := range spares {
		names = append(names, path.Join(dir, path.Base(spare)))
	}
	return slices.Compact(slices.Sorted(slices.Values(names))), err
}

// Mend restores the missing or damaged copy of each generation and original from its good copy. It returns the problems
// that it found. The caller must hold the lock.
func Mend(root rootfs.FS) []error {
	return append(mend(root, state.GenerationsDir, state.ParseGeneration),
		mend(root, state.OriginalsDir, state.ParseOriginal)...)
}

func mend[T any](root rootfs.FS, dir string, parse func([]byte) (T, error)) (faults []error) {
	names, _ := list(root, dir, "[^.]*.json") // a later read of a record reports the error
	for _, name := range names {
		first, _ := root.ReadFile(name)
		second, _ := root.ReadFile(state.SparePath(name))
		if bytes.Equal(first, second) {
			continue
		}
		_, good, damage := readCopy(root, name, parse)
		if damage != nil {
			_, good, _ = readCopy(root, state.SparePath(name), parse)
		}
		if good == nil {
			faults = append(faults, fmt.Errorf("%w; it is done without", damage))
			continue
		}
		if damage != nil {
			faults = append(faults, fmt.Errorf("%w; its spare copy is used", damage))
		}
		for _, f := range WithSpares(plan.Secret(name, good)) {
			if err := Put(root, f); err != nil {
				faults = append(faults, err)
			}
		}
	}
	return faults
}
