package agent

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"nodeagent/internal/policy"
)

// findEarlierRestores finds which values of ETCD_RESTORE have acted, and whether the document's is one of them.
// A VM that has replaced another has no record of its own, so this also asks etcd's data and the bucket.
func (j *job) findEarlierRestores(ctx context.Context, snap *policy.Snapshot) {
	d, request := j.target.Plan.Datastore, j.asked.Data.Restore
	own, _ := j.store().Read(d.Data) // this fails while etcd runs; then its answer and the records say the same
	history := append(j.recordedRestores(), own.Restores...)
	snap.Restored = request != "" && slices.Contains(history, policy.RestoreMark(request))
	if len(d.Members) > 0 {
		answers, _ := j.Etcd.Ask(ctx, d.Members) // a new master has no certificate to ask with, and no data to lose
		for _, a := range answers {
			restored := a.Restored != "" && a.Restored == j.rendered.Control.Etcd.Restore
			offers := a.Blank != nil && a.Blank.Restore != nil && a.Blank.Restore.Snapshot != "" &&
				a.Blank.Restore.Request == j.rendered.Control.Etcd.Restore
			snap.Offered = snap.Offered || restored || offers
			snap.Restored = snap.Restored || (restored && a.Host == d.Self) ||
				slices.Contains(a.History, policy.RestoreMark(request))
			if history = append(history, a.History...); a.Restored != "" {
				history = append(history, policy.RestoreMark(a.Restored))
			}
		}
	}
	snap.History = slices.Compact(slices.Sorted(slices.Values(append(history, snap.Contents.Restores...))))
	// consultBucket has already asked for a master without data, and a restore that has begun is past asking.
	if j.request.Restore != "" || snap.Restored || j.asked.NoData || request == "" || d.Bucket == "" || !j.Live {
		return
	}
	_, listing, err := j.listBucket(ctx)
	if snap.Restored = listing.HasActed(policy.RestoreMark(request)); err != nil {
		snap.Doubt = fmt.Errorf("cannot tell whether this value of ETCD_RESTORE has acted before, because "+
			"ETCD_BACKUP_URL cannot be listed: %w; to restore without waiting, run nodeagent restore", err)
	}
}

// actedNote is the record of a restore that this master knows only by its policy.RestoreMark.
const actedNote = "restored earlier"

// recordedRestores returns the marks of the restores that this master's disks record.
func (j *job) recordedRestores() (marks []string) {
	for _, text := range j.store().Records() {
		text, own := strings.CutSuffix(text, " "+j.target.Plan.Datastore.Self)
		if request, ok := strings.CutPrefix(text, restoreVariable+" "); ok && own {
			marks = append(marks, policy.RestoreMark(request))
		} else if mark, ok := strings.CutPrefix(text, actedNote+" "); ok && own {
			marks = append(marks, mark)
		}
	}
	return marks
}
