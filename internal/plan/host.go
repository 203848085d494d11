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
	// ResolvConf is the file with the real name servers, if /etc/resolv.conf names this host itself.
	// OwnResolver says that it does, and that there is no such file.
	ResolvConf  string
	OwnResolver bool
	// Sysctls are the kernel's values of those that the plan goes by. It is nil for an image.
	Sysctls map[string]string
	// Agent is the path of this program, and Programs those of the others.
	Agent     string
	Programs  map[string]string
	CNIBinDir string
	// CNILinks are the plugins that are elsewhere, and that an add-on expects in CNIBinDir.
	CNILinks []string
	// Builds tell one build of a program from another, by its path. One that is not there has none.
	Builds     map[string]string
	Containerd Runtime
	// EtcdBefore36 says that the etcd among the Programs is 3.5, as a step to a later one.
	EtcdBefore36 bool
	// CredentialProviders are the paths of the image's credential plugins.
	CredentialProviders []string
}

// Runtime is the image's containerd.
type Runtime struct {
	// Major is its version, or 0 if that cannot be told.
	Major int
	// Config is the image's own, from before the agent changed it.
	Config tree.Tree
	// Lost says that the record of that is damaged, so that the file in use stands in.
	Lost bool
	// DropIns are the files that it imports, in the order in which they are read, by the patterns in Imports.
	DropIns []DropIn
	Imports []string
	// Nvidia is the path of NVIDIA's runtime, if the image has it.
	Nvidia string
}

// DropIn is a file that containerd imports.
type DropIn struct {
	Path   string
	Config tree.Tree
}
