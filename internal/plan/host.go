package plan

import (
	"net/netip"

	"nodeagent/internal/text/tree"
)

// Host is what a plan needs to know about the machine.
type Host struct {
	Cores    int
	Memory   int64
	CgroupV1 bool
	// Addresses and MTU are the primary interface's. An image has none.
	Addresses []netip.Addr
	MTU       int
	// ResolvConf is the file behind systemd-resolved's stub, if that is in use.
	ResolvConf string
	// Agent is the path of this program, and Programs those of the others.
	Agent     string
	Programs  map[string]string
	CNIBinDir string
	// Builds tell one build of a program from another, by its path. One that is not there has none.
	Builds map[string]string
	// Containerd is the image's own configuration, from before the agent changed it.
	Containerd tree.Tree
	// ContainerdLost says that the record of that is damaged, so that the file in use stands in.
	ContainerdLost bool
	// CredentialProviders are the paths of the image's credential plugins.
	CredentialProviders []string
}
