package doctor

import (
	"bytes"
	"cmp"
	"path"
	"slices"

	"nodeagent/internal/config/containerd"
	"nodeagent/internal/host/facts"
	"nodeagent/internal/host/images"
	"nodeagent/internal/host/release"
	"nodeagent/internal/plan"
	"nodeagent/internal/render/node"
)

// runtime looks at what containerd needs to start a pod.
func (e *imageExam) runtime() {
	data, _ := e.root.ReadFile(plan.ContainerdConfig) // containerd needs none
	runtime, err := facts.Containerd(e.root, data, e.Node.Containerd, facts.BinDirs())
	if err != nil {
		e.problem("containerd", "mend the file, or remove it", "%v", err)
	}
	config := containerd.Image(runtime, containerd.Newest)
	e.cniPlugins(config)
	e.pauseImage(config)
}

func (e *imageExam) cniPlugins(config containerd.Config) {
	if e.Network.AddOn || len(e.Software.CNI.Mirrors) > 0 {
		return
	}
	// containerd takes one directory, and the agent gives it the first that has loopback.
	dir := facts.CNIDirs()[0]
	dirs := slices.Concat([]string{config.CNIBinDir()}, facts.CNIDirs(), []string{release.CNI.Current()})
	if found := facts.Find(e.root, "loopback", dirs...); found != "" {
		dir = path.Dir(found)
	}
	dir = cmp.Or(e.Software.CNIBinDir, dir)
	if names := e.missing(node.CNIPlugins(), dir); names != "" {
		e.problem("cni-plugins",
			"install them, or set CNI_STORAGE_URL_BASE or NETWORK_PROVIDER: cni in the image's defaults",
			"the CNI plugins %s are missing from %s", names, dir)
	}
}

func (e *imageExam) pauseImage(config containerd.Config) {
	overlay := e.Node.Containerd.Upgraded(containerd.Newest)
	name := cmp.Or(overlay.Pause(), e.Node.PauseImage, config.Pause())
	// containerd's database holds the names of pulled images as plain text.
	store, _ := e.root.ReadFile(config.With(overlay).Root() + "/io.containerd.metadata.v1.bolt/meta.db")
	found := bytes.Contains(store, []byte(name))
	for _, archive := range e.glob(plan.ImageDir + "/[^.]*.tar") {
		holds, err := images.Holds(e.root, archive, name)
		if err != nil {
			e.problem("images", "write it again with ctr images export, or remove it",
				"%s cannot be imported, so every boot would fail: %v", archive, err)
		}
		found = found || holds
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
