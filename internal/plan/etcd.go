package plan

import "net"

// Names that the agent needs to bootstrap, join and back up etcd.
const (
	// EtcdCA verifies etcd's serving certificate.
	EtcdCA   = PKIDir + "/etcd-ca.crt"
	EtcdCert = PKIDir + "/etcd.crt"
	EtcdKey  = PKIDir + "/etcd.key"
	// EtcdClientCert and EtcdClientKey authenticate the API server to etcd.
	EtcdClientCert = PKIDir + "/etcd-client.crt"
	EtcdClientKey  = PKIDir + "/etcd-client.key"
	// EtcdStartMarker holds the variables that allow a member without data to start. It is removed
	// once the member has started.
	EtcdStartMarker = RunDir + "/etcd-permit"
)

// EtcdQuota is the size of its database at which etcd stops taking writes, unless ETCD_ARGS gives another.
const EtcdQuota = 4 << 30

// LoneMember is etcd's name for a master that has no peers.
const LoneMember = "master"

// MemberName returns etcd's name for a master.
func MemberName(host string) string { return "etcd-" + host }

// PeerURL returns where the other members reach a master's etcd.
func PeerURL(host string) string { return "https://" + net.JoinHostPort(host, EtcdPeerPort) }

// ClientURL returns where clients reach a master's etcd.
func ClientURL(host string) string { return "https://" + net.JoinHostPort(host, EtcdClientPort) }
