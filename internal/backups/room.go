package backups

import (
	"cmp"
	"slices"
)

// Copy is a snapshot of this cluster, or data of this cluster that a restore or a join has set aside.
type Copy struct {
	Name string
	Size int64
	// Revision is etcd's revision in the copy. It orders copies even if the clock was wrong when they were made.
	Revision int64
	// Snapshot is false for data that was set aside. Damaged is true for a snapshot that cannot be restored.
	Snapshot, Damaged bool
	// BeforeRestore is true for data that a restore has replaced.
	BeforeRestore bool
}

// MakeRoom returns the names of the copies to delete in order to free missing bytes: damaged snapshots first, and then
// the oldest data. It never chooses the newest good snapshot, or the data from before the last restore. If the other
// copies are not enough, it returns none of them, and false.
func MakeRoom(copies []Copy, missing int64) (names []string, ok bool) {
	copies = slices.SortedFunc(slices.Values(copies), newestCopyFirst)
	for _, isKind := range []func(Copy) bool{
		func(c Copy) bool { return c.Snapshot && !c.Damaged },
		func(c Copy) bool { return c.BeforeRestore },
	} {
		if i := slices.IndexFunc(copies, isKind); i >= 0 {
			copies = slices.Delete(copies, i, i+1)
		}
	}
	for _, c := range slices.Backward(copies) {
		if missing > 0 {
			names, missing = append(names, c.Name), missing-c.Size
		}
	}
	if missing > 0 {
		return nil, false
	}
	return names, true
}

func newestCopyFirst(a, b Copy) int {
	revision := func(c Copy) int64 {
		if c.Damaged {
			return -1
		}
		return c.Revision
	}
	return cmp.Or(cmp.Compare(revision(b), revision(a)), cmp.Compare(b.Name, a.Name))
}
