package machine

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"nodeagent/internal/plan"
	"nodeagent/internal/sys/command"
	"nodeagent/internal/sys/rootfs"
)

// imported is a mark that lives in containerd's own directory, so that it is
// lost when the images are, as on an SSD that was wiped.
func imported(root rootfs.FS, containerdRoot, archive string) string {
	name := path.Base(archive)
	if info, err := root.Stat(archive); err == nil {
		name = fmt.Sprintf("%s-%d-%d", name, info.Size(), info.ModTime().Unix())
	}
	return path.Join(containerdRoot, "nodeagent-imported", name)
}

// NewImages returns the image's archives that have not been imported.
func NewImages(root rootfs.FS, containerdRoot string) ([]string, error) {
	archives, err := root.List(plan.ImageDir, "[^.]*")
	return slices.DeleteFunc(archives, func(archive string) bool {
		return !strings.HasSuffix(archive, ".tar") || root.Exists(imported(root, containerdRoot, archive))
	}), err
}

// ImportImage loads an archive into the running containerd.
func ImportImage(ctx context.Context, tools plan.Tools, archive string) error {
	_, err := command.Run(ctx, tools.Ctr,
		"--address", tools.ContainerdSocket, "--namespace", "k8s.io", "images", "import", archive)
	if err != nil {
		return fmt.Errorf("importing %s: %w", archive, err)
	}
	const live = rootfs.FS("")
	// containerd does not sync what it unpacks, and the mark must not outlive that.
	if _, err := command.Run(ctx, "sync", "--file-system", tools.ContainerdRoot); err != nil {
		return err
	}
	return live.WriteFile(imported(live, tools.ContainerdRoot, archive), nil, 0o644)
}
