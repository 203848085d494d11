// Package backups names etcd's snapshots, and decides which ones to delete, in the bucket and on a full disk.
// It does no I/O.
package backups

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	"nodeagent/internal/state"
	"nodeagent/internal/text/pattern"
)

// Occasion is why a snapshot is taken. Each occasion has its own retention count, so that a few hours of regular
// snapshots do not push out the one from before an upgrade.
type Occasion string

// The occasions.
const (
	Regular      Occasion = "regular"
	BeforeChange Occasion = "before-change"
)

// Stamp is the layout of the time in a snapshot's name.
const Stamp = "20060102T150405Z"

// Upload is a snapshot in a bucket. All of its fields are encoded in the object's name, so a master that has lost
// everything only needs to list the bucket.
type Upload struct {
	// Cluster is the snapshot's Contents.Cluster.
	Cluster  string
	Taken    time.Time
	Occasion Occasion
	Node     string
	// Marks holds the Mark of the cluster's CA, and then that of each one-time request that had taken effect.
	Marks []string
}

// Mark returns the short hash that represents a variable's value in an Upload's name. The value for CA_CERT is its
// pki.ID.
func Mark(variable, value string) string {
	return fmt.Sprintf("%.6x", sha256.Sum256([]byte(variable+" "+value)))
}

// RestoreMark is the Mark of a value of ETCD_RESTORE.
func RestoreMark(request string) string { return Mark("ETCD_RESTORE", request) }

// Requests returns the marks of the one-time requests that had taken effect. The first mark is always that of the CA.
func (u Upload) Requests() []string { return u.Marks[min(1, len(u.Marks)):] }

// Name returns the object's name, relative to the bucket's folder.
func (u Upload) Name() string {
	parts := append([]string{u.Taken.UTC().Format(Stamp), string(u.Occasion), u.Node}, u.Marks...)
	return u.Cluster + "/" + strings.Join(parts, "_") + ".db"
}

// Is reports whether two uploads are copies of the same snapshot.
func (u Upload) Is(other Upload) bool {
	u.Marks, other.Marks = nil, nil
	return u.Name() == other.Name()
}

var uploadName = pattern.Lazy(`^([^/]+)/(\w{16})_(regular|before-change)_([^/_]+)_((?:[0-9a-f]{12}_?)+)\.db$`)

// ParseUploads returns the snapshots among a bucket's object names, newest first.
func ParseUploads(names []string) (uploads []Upload) {
	for _, name := range names {
		if m := uploadName().FindStringSubmatch(name); m != nil {
			if taken, err := time.Parse(Stamp, m[2]); err == nil {
				uploads = append(uploads, Upload{m[1], taken, Occasion(m[3]), m[4], strings.Split(m[5], "_")})
			}
		}
	}
	slices.SortStableFunc(uploads, newestFirst)
	return uploads
}

func newestFirst(a, b Upload) int { return b.Taken.Compare(a.Taken) }

// ClockSlack is how far ahead of this host's clock a snapshot may be dated and still count as recent.
const ClockSlack = 15 * time.Minute

// FutureLast moves the uploads that are dated after now to the end of a list that has the newest first. A clock that
// was ahead has dated them, so they must not pass for the newest.
func FutureLast(uploads []Upload, now time.Time) []Upload {
	past := slices.IndexFunc(uploads, func(u Upload) bool { return u.Taken.Sub(now) <= ClockSlack })
	return slices.Concat(uploads[max(past, 0):], uploads[:max(past, 0)])
}

// Expired returns the uploads to delete after newest has been taken. It considers only the same cluster's snapshots. It
// counts the hours and days that have a snapshot, instead of measuring age, so that an outage, a wrong clock or a burst
// of manual backups deletes nothing extra.
func Expired(uploads []Upload, newest Upload, keep state.Backups) (expired []Upload) {
	own := slices.DeleteFunc(slices.Clone(uploads),
		func(u Upload) bool { return u.Cluster != newest.Cluster || u.Taken.After(newest.Taken) })
	slices.SortStableFunc(own, newestFirst)
	const day = 24 * time.Hour
	hours, days, changes := map[int64]struct{}{}, map[int64]struct{}{}, 0
	for i, u := range own {
		hours[u.Taken.Truncate(time.Hour).Unix()] = struct{}{}
		days[u.Taken.Truncate(day).Unix()] = struct{}{}
		firstOfDay := i == len(own)-1 || own[i+1].Taken.Before(u.Taken.Truncate(day))
		if u.Occasion == BeforeChange {
			changes++
		}
		switch {
		case len(hours) <= keep.Hours:
		case firstOfDay && len(days) <= keep.Days:
		case u.Occasion == BeforeChange && changes <= keep.Kept:
		default:
			expired = append(expired, u)
		}
	}
	return expired
}

// Marked returns the first upload that has the mark of any of the given values of a variable.
func Marked(uploads []Upload, variable string, values ...string) (Upload, bool) {
	for _, u := range uploads {
		if slices.ContainsFunc(values, func(v string) bool { return slices.Contains(u.Marks, Mark(variable, v)) }) {
			return u, true
		}
	}
	return Upload{}, false
}
