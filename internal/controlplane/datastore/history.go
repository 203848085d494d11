package datastore

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"nodeagent/internal/policy"
)

// findEarlierRestores finds which values of ETCD_RESTORE have acted, and whether the document's is one of them.
// A VM that has replaced another has no record of its own, so this also asks etcd's data and the bucket.
func (p *Pass) findEarlierRestores(ctx context.Context, snap *policy.Snapshot) {
	d, request := p.plan.Datastore, p.facts.Data.Restore
	own, _ := p.files.Read(d.Data) // this fails while etcd runs; then its answer and the records say the same
	history := append(p.recordedRestores(), own.Restores...)
	snap.Restored = request != "" && slices.Contains(history, policy.RestoreMark(request))
	if len(d.Members) > 0 {
		// a new master has no certificate to ask with, and no data to lose
		answers, _ := p.manager.config.Etcd.Ask(ctx, d.Members)
		for _, a := range answers {
			restored := a.Restored != "" && a.Restored == p.rendered.Control.Etcd.Restore
			offers := a.NewMember != nil && a.NewMember.Restore != nil && a.NewMember.Restore.Snapshot != "" &&
				a.NewMember.Restore.Request == p.rendered.Control.Etcd.Restore
			snap.Offered = snap.Offered || restored || offers
			snap.Restored = snap.Restored || (restored && a.Host == d.Self) ||
				slices.Contains(a.History, policy.RestoreMark(request))
			if history = append(history, a.History...); a.Restored != "" {
				history = append(history, policy.RestoreMark(a.Restored))
			}
		}
	}
	snap.History = slices.Compact(slices.Sorted(slices.Values(append(history, snap.Contents.Restores...))))
	// ObserveBucket has already asked for a master without data, and a restore that has begun is past asking.
	if p.facts.Request.Restore != "" || snap.Restored || p.facts.NoData || request == "" ||
		d.Bucket == "" || !p.manager.config.Live {
		return
	}
	_, listing, err := p.listBucket(ctx)
	if snap.Restored = listing.HasActed(policy.RestoreMark(request)); err != nil {
		snap.Doubt = fmt.Errorf("cannot tell whether this value of ETCD_RESTORE has acted before, because "+
			"ETCD_BACKUP_URL cannot be listed: %w; to restore without waiting, run nodeagent restore", err)
	}
}

// earlierRestore is the record of a restore that this master knows only by its policy.RestoreMark.
const earlierRestore = "restored earlier"

// recordedRestores returns the marks of the restores that this master's disks record.
func (p *Pass) recordedRestores() (marks []string) {
	for _, text := range p.files.Records() {
		text, own := strings.CutSuffix(text, " "+p.plan.Datastore.Self)
		if request, ok := strings.CutPrefix(text, restoreVariable+" "); ok && own {
			marks = append(marks, policy.RestoreMark(request))
		} else if mark, ok := strings.CutPrefix(text, earlierRestore+" "); ok && own {
			marks = append(marks, mark)
		}
	}
	return marks
}
