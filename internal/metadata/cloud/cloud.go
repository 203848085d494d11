// Package cloud is the vocabulary that metadata sources and the pure stages
// share. It does no I/O.
package cloud

import "net/netip"

// MetadataAddresses returns the addresses at which the clouds serve metadata.
func MetadataAddresses() []netip.Addr {
	return []netip.Addr{
		netip.MustParseAddr("169.254.169.254"), netip.MustParseAddr("fd00:ec2::254"),
		netip.MustParseAddr("fd20:ce::254"), netip.MustParseAddr("fe80::a9fe:a9fe"),
	}
}

// Name identifies a cloud.
type Name string

// The clouds. None is a machine that has no metadata service.
const (
	GCE       Name = "gce"
	AWS       Name = "aws"
	OpenStack Name = "openstack"
	None      Name = "none"
)
