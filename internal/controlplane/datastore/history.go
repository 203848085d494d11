package datastore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"nodeagent/internal/backups"
	"nodeagent/internal/plan"
	"nodeagent/internal/policy"
)

// earlierRequest starts the record of a one-time request that this master knows only by its backups.Mark.
// Older releases recorded only restores in this way, hence the text.
const earlierRequest = "restored earlier"

// findEarlierRestores finds which one-time requests have acted, and whether the document's ETCD_RESTORE is one of them.
// A VM that has replaced another has no record of its own, so this also asks etcd's data and the bucket.
func (p *Pass) findEarlierRestores(ctx context.Context, snap *policy.Snapshot) {
	d, request := p.plan.Datastore, p.facts.Data.Restore
	mark := backups.RestoreMark(request)
	own, _ := p.files.Read(d.Data) // this fails while etcd runs; then its answer and the records say the same
	history := append(p.knownMarks(), own.Restores...)
	snap.Restored = request != "" && slices.Contains(history, mark)
	if len(d.Members) > 0 {
		// a new master has no certificate to ask with, and no data to lose
		answers, _ := p.manager.config.Etcd.Ask(ctx, d.Members)
		for _, a := range answers {
			restored := a.Restored != "" && a.Restored == p.rendered.Control.Etcd.Restore
			snap.Restored = snap.Restored || (restored && a.Host == d.Self) || slices.Contains(a.History, mark)
			if history = append(history, a.History...); a.Restored != "" {
				history = append(history, backups.RestoreMark(a.Restored))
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
	if snap.Restored = listing.HasActed(mark); err != nil {
		snap.Doubt = fmt.Errorf("cannot tell whether this value of ETCD_RESTORE has acted before, because "+
			"ETCD_BACKUP_URL cannot be listed: %w; to restore without waiting, run nodeagent restore", err)
	}
}

// recordedMarks returns the marks of the one-time requests that this master's disks record. It leaves out the records
// of other masters that share its backup directory. A single master has no name there, so its records always count.
func (p *Pass) recordedMarks() (marks []string) {
	self := p.plan.Datastore.Self
	for _, text := range p.files.Records() {
		end := strings.LastIndex(text, " ")
		if owner := text[end+1:]; end < 0 || (owner != self && owner != "" && self != "") {
			continue
		}
		variable, value, _ := strings.Cut(text[:end], " ")
		if mark, ok := strings.CutPrefix(text[:end], earlierRequest+" "); ok {
			marks = append(marks, mark)
		} else if variable == restoreVariable || variable == newClusterVariable {
			marks = append(marks, backups.Mark(variable, value))
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(marks)))
}

// knownMarks is recordedMarks, and on a master that has lost its data also the marks in its local snapshots.
func (p *Pass) knownMarks() []string {
	marks := p.recordedMarks()
	if !p.facts.NoData && p.facts.Data.Unreadable == nil {
		return marks
	}
	names, _ := p.files.Copies() // EarlierCluster reports the error.
	for _, name := range names {
		contents, _ := p.files.Read(name) // An unreadable snapshot shows nothing.
		marks = append(marks, contents.Restores...)
		// Older releases recorded ETCD_START_AFRESH only in a ConfigMap.
		if token := p.rendered.Control.Etcd.NewCluster; contents.NewCluster == plan.NewClusterMark(token) {
			marks = append(marks, backups.Mark(newClusterVariable, token))
		}
	}
	return marks
}

// forceMark returns the mark of a value of FORCE_CHANGE on this master. A force acts once on each master, and a VM that
// replaces a master has the same name.
func (p *Pass) forceMark(value string) string {
	return backups.Mark("FORCE_CHANGE", value+" "+p.plan.Datastore.Self)
}

// observeRequests adds to the situation those of the document's one-time requests that the disks do not show as used.
func (p *Pass) observeRequests() {
	s, e := p.facts, p.facts.Input.Control.Etcd
	if e.Restore != "" && e.Restore != s.Data.Begun && !p.files.Recorded(p.record(restoreVariable, e.Restore)) {
		s.Data.Restore = e.Restore
	}
	if e.NewCluster == "" && s.Input.Force == "" {
		return
	}
	marks := p.knownMarks()
	if !slices.Contains(marks, backups.Mark(newClusterVariable, e.NewCluster)) {
		s.Data.NewCluster = e.NewCluster
	}
	s.Data.Forced = slices.Contains(marks, p.forceMark(s.Input.Force))
}

// ShareRequests makes this master's disks and etcd record the same one-time requests. Snapshots then carry them to the
// bucket, so the record lasts for as long as any of these does. After a failure, the next run tries again.
func (p *Pass) ShareRequests(ctx context.Context) {
	c, own := p.manager.config, p.recordedMarks()
	marks := slices.Clone(own)
	for _, value := range p.facts.State.Forces() {
		if mark := p.forceMark(value); !slices.Contains(marks, mark) {
			marks = append(marks, mark)
		}
	}
	var err error
	isNewCluster := p.facts.NoData && p.plan.Datastore.Self == "" && !p.facts.Data.Restoring
	if p.files.Data != "" && (len(marks) > 0 || !isNewCluster) {
		var known []string
		known, err = c.Etcd.Remember(ctx, marks)
		isNew := func(mark string) bool { return !slices.Contains(known, mark) }
		p.backedUp = p.backedUp || (err == nil && slices.ContainsFunc(marks, isNew))
		marks = append(marks, known...)
	}
	for _, mark := range marks {
		if !slices.Contains(own, mark) {
			err = errors.Join(err, p.files.Record(p.record(earlierRequest, mark)))
		}
	}
	if err != nil {
		c.Once.Warn("the one-time requests that have acted are not recorded everywhere yet", err)
	}
}
