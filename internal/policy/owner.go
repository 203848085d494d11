package policy

import (
	"slices"

	"nodeagent/internal/pki"
	"nodeagent/internal/render/master"
)

// Contents is what a database of etcd's shows of the cluster that it holds.
type Contents struct {
	// Cluster is the same in all of one cluster's databases, and differs in one that was founded anew.
	Cluster string
	// Authorities are those that it has been served under lately. They are not known if ConfigMaps are encrypted.
	Authorities []string
	Samples     pki.Samples
	// NewCluster is the plan.AfreshMark that it has, if any.
	NewCluster string
	// Restores has the RestoreMark of each ETCD_RESTORE value that is known to have acted on the cluster.
	Restores []string
	// Minor is the newest minor version among its kubelets, and so the least that it has been served by, or 0.
	Minor int
	// Etcd is the minor version of the etcd cluster that wrote it, or 0.
	Etcd int
}

// Keys are what a master knows its cluster's data by.
type Keys struct {
	// Authorities are the document's, and those that its data has been served under.
	Authorities []string
	// Encryption may be nil.
	Encryption *pki.Encryption
}

func overlap(a, b []string) bool {
	return slices.ContainsFunc(a, func(one string) bool { return slices.Contains(b, one) })
}

func (k Keys) decrypts(c Contents) bool {
	_, ok := c.Samples.Find(func(s pki.Sample) bool {
		return s.Encrypted() && k.Encryption != nil && k.Encryption.Opens(s)
	})
	return ok
}

// telling reports whether the contents say whose they are.
func (c Contents) telling() bool {
	_, encrypted := c.Samples.Find(pki.Sample.Encrypted)
	return encrypted || len(c.Authorities) > 0
}

// Own reports whether a database may be this cluster's.
func (k Keys) Own(c Contents) bool {
	if len(c.Authorities) > 0 {
		return overlap(k.Authorities, c.Authorities)
	}
	return k.decrypts(c) || !c.telling()
}

// Claim reports whether the data on a master's disk is this cluster's.
// The first release marked none, and only then are its contents needed. They may be zero.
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

// unopened returns a value that the keys must be able to read, and cannot.
func (k Keys) unopened(c Contents) (pki.Sample, bool) {
	return c.Samples.Find(func(s pki.Sample) bool {
		return (s.Encrypted() || s.Resource == "secrets") && k.Encryption != nil && !k.Encryption.Opens(s)
	})
}
