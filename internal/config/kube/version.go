// Package kube knows what Kubernetes accepts: each release's flags, gates and
// admission plugins, the components' configuration fields, and the rules for
// names. It does no I/O.
package kube

import (
	"fmt"
	"strconv"

	"nodeagent/internal/text/pattern"
)

// Version is a Kubernetes 1.x release. The zero value means unknown.
type Version struct {
	Minor int
	// Text is the version as it was given, with a leading v.
	Text string
	// Guess is true if the release has not been downloaded yet, so the real version may differ.
	Guess bool
}

// Oldest is the oldest release that the agent supports.
var Oldest = Version{Minor: 30, Text: "v1.30"}

var versionText = pattern.Lazy(`^v?(1\.(\d{1,3})(\.\d+[\w.+-]*)?)$`)

// ParseVersion reads 1.34, v1.34.3 or v1.34.3-eks-1.
func ParseVersion(text string) (Version, error) {
	m := versionText().FindStringSubmatch(text)
	if m == nil {
		return Version{}, fmt.Errorf("%q is not a Kubernetes version, such as v1.37.2", text)
	}
	minor, _ := strconv.Atoi(m[2]) // three digits at most
	return Version{Minor: minor, Text: "v" + m[1]}, nil
}

func (v Version) String() string { return v.Text }

// Component is a Kubernetes component, named like its binary and its unit.
type Component string

// The components.
const (
	Kubelet           Component = "kubelet"
	Proxy             Component = "kube-proxy"
	APIServer         Component = "kube-apiserver"
	ControllerManager Component = "kube-controller-manager"
	Scheduler         Component = "kube-scheduler"
)

// Components returns them all.
func Components() []Component {
	return []Component{Kubelet, Proxy, APIServer, ControllerManager, Scheduler}
}
