package policy

import (
	"slices"

	"nodeagent/internal/pki"
	"nodeagent/internal/render/master"
)

// Contents describes the cluster in an etcd database or snapshot.
type Contents struct {
	// Cluster is the same in all databases of one cluster, and differs after a new cluster is bootstrapped.
	Cluster string
	// Authorities lists the CAs that the cluster has used recently. They are unknown if ConfigMaps are encrypted.
	Authorities []string
	Samples     pki.Samples
	// NewCluster is the mark of the ETCD_START_AFRESH value that started the cluster, if any.
	NewCluster string
	// Restores has the mark of each ETCD_RESTORE value that is known to have taken effect on the cluster.
	Restores []string
	// Minor is the newest minor version among the cluster's kubelets, or 0. The control plane was at least that new.
	Minor int
	// Kubelets has the minor version of each Node's kubelet, or 0 if that is unknown.
	Kubelets map[string]int
	// Record is the cluster's state.ClusterRecord, if it has one.
	Record []byte
	// Etcd is the minor version of the etcd cluster that wrote it, or 0.
	Etcd int
	// Revision is etcd's newest revision.
	Revision int64
}

// Keys holds the keys by which a master recognizes its cluster's data.
type Keys struct {
	// Authorities lists the CAs in the document, and the CAs that the data has been served with.
	Authorities []string
	// Encryption may be nil.
	Encryption *pki.Encryption
	// Retired is set only for a snapshot.
	Retired []*pki.Encryption
}

func (k Keys) opens(s pki.Sample) bool {
	_, converts := k.Encryption.Reencrypt(s, k.Retired)
	return converts || k.Encryption.Opens(s)
}

func overlap(a, b []string) bool {
	return slices.ContainsFunc(a, func(one string) bool { return slices.Contains(b, one) })
}

func (k Keys) decrypts(c Contents) bool {
	_, ok := c.Samples.Find(func(s pki.Sample) bool {
		return s.Encrypted() && k.Encryption != nil && k.opens(s)
	})
	return ok
}

// Own reports whether a database may belong to this cluster.
func (k Keys) Own(c Contents) bool {
	if len(c.Authorities) > 0 {
		return overlap(k.Authorities, c.Authorities)
	}
	_, encrypted := c.Samples.Find(pki.Sample.Encrypted)
	return k.decrypts(c) || !encrypted // Plain data without a CA shows nothing about its cluster.
}

// Claim reports whether the data on a master's disk belongs to this cluster. The contents matter only if the disk has
// no record of its CAs, as the first release wrote none. The contents may be zero.
func (k Keys) Claim(stored master.Stored, c Contents) bool {
	switch marked := stored.ClusterIdentity().Authorities; {
	case len(marked) > 0:
		return overlap(k.Authorities, marked)
	case k.decrypts(c):
		return true
	case len(c.Authorities) == 0 && stored.Signer() != "":
		return slices.Contains(k.Authorities, stored.Signer())
	}
	return k.Own(c)
}

// undecryptable returns a stored value that the keys must be able to decrypt, but cannot.
func (k Keys) undecryptable(c Contents) (pki.Sample, bool) {
	return c.Samples.Find(func(s pki.Sample) bool {
		return (s.Encrypted() || s.Resource == "secrets") && k.Encryption != nil && !k.opens(s)
	})
}
