// Package images imports the container image archives that a VM image ships. It touches those archives and containerd.
package images

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/distribution/reference"

	"nodeagent/internal/host/command"
	"nodeagent/internal/host/cri"
	"nodeagent/internal/host/ctr"
	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/plan"
)

// imported returns the path of the file that marks an archive as imported. It is in containerd's own directory,
// so that it is lost together with the images, for example when a local SSD is wiped.
func imported(root rootfs.FS, containerdRoot, archive string) string {
	name := path.Base(archive)
	if info, err := root.Stat(archive); err == nil {
		name = fmt.Sprintf("%s-%d-%d", name, info.Size(), info.ModTime().Unix())
	}
	return path.Join(containerdRoot, "nodeagent-imported", name)
}

// Pending returns the archives in the VM image that have not been imported.
func Pending(root rootfs.FS, containerdRoot string) ([]string, error) {
	archives, err := root.List(plan.ImageDir, "[^.]*")
	return slices.DeleteFunc(archives, func(archive string) bool {
		return !strings.HasSuffix(archive, ".tar") || root.Exists(imported(root, containerdRoot, archive))
	}), err
}

// Import loads an archive into the running containerd.
func Import(ctx context.Context, tools plan.Tools, archive string) error {
	const live = rootfs.FS("")
	_, err := ctr.Run(ctx, tools, "images", "import", archive)
	if holds, _ := Holds(live, archive, tools.Pause); holds && err == nil { // so that the kubelet never collects it
		_, err = ctr.Run(ctx, tools, "images", "label", fullName(tools.Pause), "io.cri-containerd.pinned=pinned")
	}
	if err != nil {
		return fmt.Errorf("importing %s: %w", archive, err)
	}
	// containerd does not sync what it unpacks, and the mark must not outlive that.
	if _, err := command.Run(ctx, "sync", "--file-system", tools.ContainerdRoot); err != nil {
		return err
	}
	return live.WriteFile(imported(live, tools.ContainerdRoot, archive), nil, 0o644)
}

// Missing reports whether the running containerd says that it does not have an image.
func Missing(ctx context.Context, tools plan.Tools, name string) bool {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	has, err := cri.Runtime(tools.ContainerdSocket).HasImage(ctx, name)
	return !has && err == nil
}

// ArchiveOf returns the archive in the VM image that holds a container image, or "".
func ArchiveOf(root rootfs.FS, image string) string {
	archives, _ := root.List(plan.ImageDir, "[^.]*.tar") // Pending reports this error
	for _, archive := range archives {
		if holds, _ := Holds(root, archive, image); holds { // the import reports a damaged archive
			return archive
		}
	}
	return ""
}

// fullName returns the name under which containerd stores an image. An invalid name is returned unchanged.
func fullName(image string) string {
	name, err := reference.ParseDockerRef(image)
	if err != nil {
		return image
	}
	return name.String()
}

// Holds reports whether an archive names an image. It fails for one that containerd could not import.
func Holds(root rootfs.FS, archive, image string) (holds bool, err error) {
	file, err := root.Open(archive)
	if err != nil {
		return false, err
	}
	defer file.Close()
	for r, indexed := tar.NewReader(file), false; ; {
		header, err := r.Next()
		switch {
		case errors.Is(err, io.EOF) && !indexed:
			return false, errors.New("it has no index.json or manifest.json")
		case errors.Is(err, io.EOF):
			return holds, nil
		case err != nil:
			return false, err
		case path.Clean(header.Name) == "index.json", path.Clean(header.Name) == "manifest.json":
			text, _ := io.ReadAll(io.LimitReader(r, 1<<20)) // Next repeats an error
			names := func(name string) bool { return image != "" && bytes.Contains(text, []byte(`"`+name+`"`)) }
			indexed, holds = true, holds || names(image) || names(fullName(image))
		}
	}
}
