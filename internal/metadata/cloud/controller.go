package cloud

import (
	"maps"
	"slices"

	"nodeagent/internal/config/cloudconfig"
)

// Brief is what a cloud's controller must be told.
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
	// Tags are those of the Repository, by the minor version of Kubernetes from which on each serves.
	Repository string
	Tags       map[int]string
	// Program is looked for in Path. Without it the image's entry point is run.
	Program, Path string
	// Flags returns those that it needs beside, or in place of, the ones that all have.
	Flags func(Brief) map[string]string
	// Rights are what it may do in kube-system beside what all may: verbs, by core resource.
	Rights map[string][]string
	// Defaults returns the keys of its file that follow from the cluster.
	Defaults func(Brief) []cloudconfig.Default
	// Lacks says what it cannot start without and how to give that, or is "".
	Lacks func(Brief, cloudconfig.Sections) string
	// Files returns the host's files that its configuration names.
	Files func(cloudconfig.Sections) []string
}

// Image returns the newest that is no newer than a release.
func (c *Controller) Image(minor int) string {
	minors := slices.Sorted(maps.Keys(c.Tags))
	i, exact := slices.BinarySearch(minors, minor)
	if !exact {
		i = max(i-1, 0)
	}
	return c.Repository + ":" + c.Tags[minors[i]]
}
