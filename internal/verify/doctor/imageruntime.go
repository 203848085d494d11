package doctor

import (
	"archive/tar"
	"bytes"
	"cmp"
	"errors"
	"io"
	"path"
	"slices"

	"nodeagent/internal/apply/release"
	"nodeagent/internal/gather/host"
	"nodeagent/internal/plan"
	"nodeagent/internal/render/node"
	"nodeagent/internal/text/tree"
)

// runtime looks at what containerd needs to start a pod.
func (e *imageExam) runtime() {
	data, _ := e.root.ReadFile(plan.ContainerdConfig) // containerd needs none
	config, err := node.ParseContainerd(data)
	if err != nil {
		e.problem("containerd", "mend the file, or remove it", "%v", err)
	}
	e.cniPlugins(config)
	e.pauseImage(config)
}

func (e *imageExam) cniPlugins(config tree.Tree) {
	if e.Network.AddOn || len(e.Software.CNI.Mirrors) > 0 {
		return
	}
	// containerd takes one directory, and the agent gives it the first that has loopback.
	dir := host.CNIDirs()[0]
	dirs := slices.Concat([]string{node.CNIBinDirOf(config)}, host.CNIDirs(), []string{release.CNI.Current()})
	if found := host.Find(e.root, "loopback", dirs...); found != "" {
		dir = path.Dir(found)
	}
	dir = cmp.Or(e.Software.CNIBinDir, dir)
	if names := e.missing(node.CNIPlugins(), dir); names != "" {
		e.problem("cni-plugins",
			"install them, or set CNI_STORAGE_URL_BASE or NETWORK_PROVIDER: cni in the image's defaults",
			"the CNI plugins %s are missing from %s", names, dir)
	}
}

func sandboxImage(config tree.Tree) string {
	return cmp.Or(tree.Get[string](config, "plugins", "io.containerd.cri.v1.images", "pinned_images", "sandbox"),
		tree.Get[string](config, "plugins", "io.containerd.grpc.v1.cri", "sandbox_image"))
}

func (e *imageExam) pauseImage(config tree.Tree) {
	name := cmp.Or(sandboxImage(e.Node.Containerd), e.Node.PauseImage, sandboxImage(config))
	// containerd's database holds the names of pulled images as plain text.
	root := node.ContainerdRoot(e.Settings, plan.Host{Containerd: config})
	store, _ := e.root.ReadFile(root + "/io.containerd.metadata.v1.bolt/meta.db")
	found := bytes.Contains(store, []byte(name))
	for _, archive := range e.glob(plan.ImageDir + "/[^.]*.tar") {
		index, err := e.indexOf(archive)
		if err != nil {
			e.problem("images", "write it again with ctr images export, or remove it",
				"%s cannot be imported, so no kubelet would start: %v", archive, err)
		}
		found = found || bytes.Contains(index, []byte(`"`+name+`"`))
	}
	const fix = "export it to an archive in " + plan.ImageDir + ", and name it as PAUSE_IMAGE in the image's defaults"
	if name == "" {
		e.warning("pause-image", fix,
			"no pause image is named, so each instance may have to pull containerd's default before its first pod")
	} else if !found {
		e.warning("pause-image", fix,
			"the pause image %s is not baked in, so each instance must pull it before its first pod", name)
	}
}

// indexOf returns the text of the files in which an archive names its images.
func (e *imageExam) indexOf(archive string) (index []byte, err error) {
	file, err := e.root.Open(archive)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	for r := tar.NewReader(file); ; {
		header, err := r.Next()
		switch {
		case errors.Is(err, io.EOF) && index == nil:
			return nil, errors.New("it has no index.json or manifest.json")
		case errors.Is(err, io.EOF):
			return index, nil
		case err != nil:
			return nil, err
		case path.Clean(header.Name) == "index.json", path.Clean(header.Name) == "manifest.json":
			text, _ := io.ReadAll(io.LimitReader(r, 1<<20)) // Next repeats an error
			index = append(index, text...)
		}
	}
}
