// Package cloud is the vocabulary that metadata sources and the pure stages
// share. It does no I/O.
package cloud

// Name identifies a cloud.
type Name string

// The clouds. None is a machine that has no metadata service.
const (
	GCE       Name = "gce"
	AWS       Name = "aws"
	OpenStack Name = "openstack"
	None      Name = "none"
)
