// Package store reads and writes the state directory, and holds the locks.
package store

import (
	"bytes"
	"errors"
	"path"
	"slices"
	"strconv"
	"strings"

	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/plan"
	"nodeagent/internal/state"
	"nodeagent/internal/units"
)

// Load reads the state. If the host has none, Load returns an empty state.
func Load(root rootfs.FS) (*state.State, error) {
	data, err := root.ReadOptional(state.Path)
	if err != nil {
		return state.New(), err
	}
	st, err := state.Parse(data)
	if !errors.Is(err, state.ErrCorrupt) {
		return st, err
	}
	spareData, _ := root.ReadFile(state.SparePath(state.Path)) // an unreadable spare counts as absent
	switch spare, spareErr := state.Parse(spareData); {
	case spareErr == nil:
		return spare, err
	case data == nil && !root.Exists(units.Path(plan.Guard)): // every generation has that unit
		return state.New(), nil
	}
	return st, err
}

// Save writes the state, if it has changed.
func Save(root rootfs.FS, st *state.State) error {
	for _, f := range WithSpares(st.File()) {
		if err := Put(root, f); err != nil {
			return err
		}
	}
	return nil
}

// Put writes a record, if it has changed.
func Put(root rootfs.FS, f plan.File) error {
	if old, _ := root.ReadFile(f.Path); bytes.Equal(old, f.Data) { // what cannot be read is rewritten
		return nil
	}
	if err := root.MkdirAll(path.Dir(f.Path), 0o700); err != nil {
		return err
	}
	return root.WriteFile(f.Path, f.Data, f.Mode)
}

// Generation reads a generation.
func Generation(root rootfs.FS, number int) (state.Generation, error) {
	return read(root, state.GenerationPath(number), state.ParseGeneration)
}

// Partial reads what the runs without the step services have written.
func Partial(root rootfs.FS) (state.Generation, error) {
	return read(root, state.PartialPath, state.ParseGeneration)
}

// Generations returns the numbers of the stored generations, oldest first.
func Generations(root rootfs.FS) ([]int, error) {
	paths, err := list(root, state.GenerationsDir, "[0-9]*.json")
	var numbers []int
	for _, p := range paths {
		if n, err := strconv.Atoi(strings.TrimSuffix(path.Base(p), ".json")); err == nil {
			numbers = append(numbers, n)
		}
	}
	slices.Sort(numbers)
	return numbers, err
}

// Original returns what a file replaced, if it replaced anything. Its error may be ErrDamaged.
func Original(root rootfs.FS, name string) (original state.Original, found bool, err error) {
	original, err = read(root, state.OriginalPath(name), state.ParseOriginal)
	if rootfs.Absent(err) {
		return original, false, nil
	}
	return original, err == nil, err
}

// ImageFile returns the image's original file at a path, even if the agent has replaced it, or nil. If the saved
// original is damaged, ImageFile returns the agent's own file and sets lost.
func ImageFile(root rootfs.FS, st *state.State, name string) (data []byte, lost bool, err error) {
	original, found, err := Original(root, name)
	_, owned := st.Files[name]
	lost = errors.Is(err, ErrDamaged)
	switch {
	case lost:
	case err != nil:
		return nil, false, err
	case original.Link != "" && path.IsAbs(original.Link):
		name = original.Link
	case original.Link != "":
		name = path.Join(path.Dir(name), original.Link)
	case found || owned:
		return original.Data, false, nil
	}
	data, err = root.ReadOptional(name)
	return data, lost, err
}

// Registration returns what is remembered of the Node.
func Registration(root rootfs.FS) state.Registration {
	data, _ := root.ReadFile(state.RegistrationPath) // an unreadable record counts as absent
	return state.ParseRegistration(data)
}
