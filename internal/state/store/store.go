// Package store reads and writes the state directory, and holds the locks.
package store

import (
	"bytes"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"nodeagent/internal/state"
	"nodeagent/internal/sys/rootfs"
)

// Load reads the state. A host that has none gets a blank one.
func Load(root rootfs.FS) (*state.State, error) {
	data, err := root.ReadOptional(state.Path)
	if data == nil {
		return state.Blank(), err
	}
	return state.Parse(data)
}

// Save writes the state, if it has changed.
func Save(root rootfs.FS, st *state.State) error {
	f := st.File()
	if old, _ := root.ReadFile(f.Path); bytes.Equal(old, f.Data) { // what cannot be read is rewritten
		return nil
	}
	return root.WriteFile(f.Path, f.Data, f.Mode)
}

func read[T any](root rootfs.FS, path string, parse func([]byte) (T, error)) (value T, err error) {
	data, err := root.ReadFile(path)
	if err != nil {
		return value, err
	}
	value, err = parse(data)
	if err != nil {
		return value, fmt.Errorf("%s is corrupt: %w", path, err)
	}
	return value, nil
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
	paths, err := root.List(state.GenerationsDir, "[0-9]*.json")
	var numbers []int
	for _, p := range paths {
		if n, err := strconv.Atoi(strings.TrimSuffix(path.Base(p), ".json")); err == nil {
			numbers = append(numbers, n)
		}
	}
	slices.Sort(numbers)
	return numbers, err
}

// Original returns what a file replaced, if it replaced anything.
func Original(root rootfs.FS, name string) (original state.Original, found bool, err error) {
	original, err = read(root, state.OriginalPath(name), state.ParseOriginal)
	if rootfs.Absent(err) {
		return original, false, nil
	}
	return original, err == nil, err
}

// ImageFile returns what the image had at a path, whether or not the agent has
// since replaced it. It is nil if the image had nothing.
func ImageFile(root rootfs.FS, st *state.State, name string) ([]byte, error) {
	original, found, err := Original(root, name)
	_, owned := st.Files[name]
	switch {
	case err != nil && !st.Rebuilt:
		return nil, err
	case original.Link != "" && path.IsAbs(original.Link):
		return root.ReadOptional(original.Link)
	case original.Link != "":
		return root.ReadOptional(path.Join(path.Dir(name), original.Link))
	case found || owned:
		return original.Data, nil
	}
	return root.ReadOptional(name)
}
