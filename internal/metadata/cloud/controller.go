package cloud

import (
	"maps"
	"slices"

	"nodeagent/internal/config/cloudconfig"
)

// Brief describes the cluster to a cloud controller manager.
type Brief struct {
	Name string
	// Named says that the user chose the name, and Deployed that the agent deploys the controller.
	Named, Deployed bool
	// Routes says that the controller is to route the pods' ranges, and Aliases that the cloud hands those out.
	Routes, Aliases bool
	// IPv4 and IPv6 are the families in which Nodes have an address.
	IPv4, IPv6 bool
}

// Controller is a cloud's own controller manager. Any function may be nil.
type Controller struct {
	// Tags maps the first minor version of Kubernetes that an image supports to its tag in Repository.
	Repository string
	Tags       map[int]string
	// Program is looked for in Path. Without it the image's entry point is run.
	Program, Path string
	// Flags returns the flags that add to, or replace, the flags that every cloud's controller gets.
	Flags func(Brief) map[string]string
	// Rights are its extra permissions in kube-system: verbs, by core resource.
	Rights map[string][]string
	// Defaults returns the keys of its file that follow from the cluster.
	Defaults func(Brief) []cloudconfig.Default
	// Lacks returns a setting that the controller needs and how to supply it, or "".
	Lacks func(Brief, cloudconfig.Sections) string
	// Files returns the host's files that its configuration names.
	Files func(cloudconfig.Sections) []string
}

// Image returns the newest image that is not newer than a minor version of Kubernetes.
func (c *Controller) Image(minor int) string {
	minors := slices.Sorted(maps.Keys(c.Tags))
	i, exact := slices.BinarySearch(minors, minor)
	if !exact {
		i = max(i-1, 0)
	}
	return c.Repository + ":" + c.Tags[minors[i]]
}
