package policy

import (
	"errors"
	"fmt"
	"slices"

	"nodeagent/internal/config/settings"
	"nodeagent/internal/pki"
	"nodeagent/internal/plan"
	"nodeagent/internal/render/master"
	"nodeagent/internal/text/problem"
)

// Data is what a host finds of clusters on its disks.
type Data struct {
	// Aside hold another cluster's, which came with a disk from another VM. Stored takes them for gone.
	Aside []master.Home
	// Stranger says that this VM has served another cluster from Stored.
	Stranger bool
	// Moved says that another VM has served Stored last.
	Moved bool
	// Contents are Stored's. They are read only if no generation has served it here, and may be Unreadable.
	Contents   *Contents
	Unreadable error
	// Restore and Afresh are the document's requests that have yet to act.
	Restore, NewCluster string
	// Restoring says that an earlier run has begun a restore, and Begun at which request of a document's, if at one.
	Restoring bool
	Begun     string
	// Arrived says that the snapshot which that lacked is now here.
	Arrived bool
	Etcd    Etcd
}

// DataSteps are what is to be done about a master's data.
type DataSteps struct {
	SetAside []master.Home
	// Restore begins one. Without a Snapshot, another master has that.
	Restore  bool
	Snapshot string
	// Restored says that the one which the document asks for has been done.
	Restored bool
	// Abandon gives up one that the document no longer asks for.
	Abandon bool
	// NewCluster forgets the cluster that this blank master has known.
	NewCluster bool
	// Done is the document's ETCD_START_AFRESH, if that has acted once these steps have.
	Done string
	// Bootstrap lets a blank master found a cluster.
	Bootstrap bool
	// Memory is why it may not, and only join the other masters.
	Memory string
}

// ErrNoData says that a master waits for its cluster's data.
var ErrNoData = errors.New("this master has no data")

// WaysOut are those of a master that has lost its cluster's data.
const WaysOut = "to restore it, run nodeagent restore SNAPSHOT or set ETCD_RESTORE; " +
	"to start afresh on purpose, run nodeagent reset --delete-data or set ETCD_START_AFRESH"

// Keys returns what the target knows its cluster's data by.
func (s Situation) Keys() Keys {
	return Keys{slices.Concat(s.Target.Plan.Invariants.Trusted, s.Stored.ClusterIdentity().Authorities), encryptionOf(s.Target.Plan)}
}

func encryptionOf(p *plan.Plan) *pki.Encryption {
	if p == nil {
		return nil
	}
	f, _ := p.File(master.EncryptionFile)
	config, err := pki.ParseEncryption(f.Data)
	if err != nil { // a node has none
		return nil
	}
	return config
}

// asked reports whether a request of the document's counts. One that is rolled back to, or only
// rendered again, makes none, unless it was written into an image and has yet to meet a cluster.
func (s Situation) asked(request string) bool {
	unbooted := s.State.Labels == nil && !s.Target.Cause.GoesBack()
	return request != "" && (s.Target.Cause == NewInput || unbooted)
}

// abandoned reports whether a new document no longer asks for the restore that this one of several masters has begun.
func (s Situation) abandoned() bool {
	return s.Data.Begun != "" && s.Target.Cause == NewInput && s.Target.Plan.Datastore.Self != "" &&
		s.Input.Control.Etcd.Restore != s.Data.Begun
}

// restoring reports whether the data is to be replaced, so that nothing in it needs guarding.
func (s Situation) restoring() bool {
	return s.Request.Restore != "" || s.asked(s.Data.Restore) || s.Data.Restoring
}

// startsAfresh reports whether the document gives up data that is lost.
func (s Situation) startsAfresh() bool {
	return s.asked(s.Data.NewCluster) && (s.NoData || s.Data.Unreadable != nil)
}

// SnapshotPath returns the snapshot that is asked for, as the user wrote it.
func (s Situation) SnapshotPath() string {
	if s.Request.Restore != "" {
		return s.Request.Restore
	}
	return s.Input.Control.Etcd.Snapshot()
}

// checkOwner refuses to serve data that is not the document's cluster's.
func (s Situation) checkOwner() error {
	_, lost := s.lostKey()
	switch {
	case s.Data.Stranger && (lost || s.checkSigner() == nil):
		return problem.New(s.place("CA_CERT"), "this is another cluster's than the one that is kept in %s, "+
			"which would be lost; give that cluster's document, or keep its authority in CA_CERT_BUNDLE, "+
			"or run nodeagent reset --delete-data", s.Stored.Data)
	case s.restoring() || s.startsAfresh():
	case s.Data.Unreadable != nil:
		return fmt.Errorf("cannot tell which cluster's data is in %s: %w; %s",
			s.Stored.Data, s.Data.Unreadable, WaysOut)
	case s.Data.Contents != nil && !s.Forced():
		if sample, found := s.Keys().unopened(*s.Data.Contents); found {
			return problem.New(s.place(settings.EncryptionVariable),
				"cannot read %s in %s; add the key that the cluster last had; %s", sample, s.Stored.Data, ToForce)
		}
	}
	return nil
}

// dataSteps never has a master serve an empty cluster in place of one that has existed. Its error may be a Question.
func (s Situation) dataSteps() (d DataSteps, err error) {
	store := s.Target.Plan.Datastore
	switch {
	case store.Data == "" && s.Request.Restore != "":
		return d, problem.New(problem.Place{}, "restore runs on a master that has its own etcd, and this host is none")
	case s.Unmounted:
		return d, nil
	case len(s.Data.Aside) > 0 || store.Data == "":
		d.SetAside = s.Data.Aside
		return d, nil
	case s.Request.Restore != "" || s.asked(s.Data.Restore):
		return s.restoreSteps()
	case s.abandoned():
		d.Abandon = true
		return d, nil
	case s.Data.Arrived:
		return s.restoreSteps()
	case s.asked(s.Data.NewCluster):
		d.Done, d.NewCluster = s.Data.NewCluster, s.startsAfresh()
		return d, nil
	case !s.NoData || s.Data.Restoring:
		return d, nil
	case s.Memory == nil:
		return d, AskMemory
	case *s.Memory != "" && store.Self == "":
		return d, fmt.Errorf("%w, and does not found an empty cluster, since %s; %s", ErrNoData, *s.Memory, WaysOut)
	}
	d.Bootstrap, d.Memory = *s.Memory == "", *s.Memory
	return d, nil
}

func (s Situation) restoreSteps() (d DataSteps, err error) {
	at, byHand := problem.Place{Source: s.SnapshotPath()}, s.Request.Restore != ""
	if !byHand {
		at = s.place("ETCD_RESTORE")
	}
	snap := s.Snapshot
	switch {
	case !byHand && s.asked(s.Data.NewCluster):
		return d, problem.New(at, "ETCD_START_AFRESH is asked for too; keep one of the two")
	case snap == nil:
		return d, AskSnapshot
	case !byHand && snap.Restored:
		d.Restored = true
		return d, nil
	case !byHand && snap.Absent && s.Target.Plan.Datastore.Self != "":
		if !snap.Offered && !s.NoData {
			return d, fmt.Errorf("ETCD_RESTORE has not begun: %w, and no other master offers it", snap.Err)
		}
		d.Restore = true
		return d, snap.Doubt
	case snap.Outage && s.NoData && !byHand:
		return d, fmt.Errorf("%w yet: %w", ErrNoData, snap.Err)
	case snap.Outage:
		return d, snap.Err
	case snap.Err != nil:
		return d, problem.New(at, "%v", snap.Err)
	case !s.Keys().Own(snap.Contents):
		return d, problem.New(at, "this is a snapshot of another cluster; "+
			"if the cluster has had another authority, add that to CA_CERT_BUNDLE")
	}
	if program, err := s.Data.Etcd.For(snap.Contents).Choose(); program.Path == "" && err != nil {
		return d, problem.New(at, "%v", err)
	}
	if err := s.checkServable(at, snap.Contents); err != nil {
		return d, err
	}
	d.Restore, d.Snapshot = true, s.SnapshotPath()
	return d, snap.Doubt
}

// checkServable may be overruled, as one object that was lost long ago must not cost the whole cluster.
func (s Situation) checkServable(at problem.Place, c Contents) error {
	const toForce = "to restore it all the same, add --force or give FORCE_CHANGE a new word"
	sample, unopened := s.Keys().unopened(c)
	switch now := s.version(s.Target.Runs); {
	case s.Forced():
	case unopened:
		return problem.New(at, "this master's keys do not open %s; add the key that the cluster then had to %s; %s",
			sample, settings.EncryptionVariable, toForce)
	case c.Minor != 0 && now.Minor != 0 && (now.Minor < c.Minor || now.Minor > c.Minor+1):
		return problem.New(at, "the snapshot is of v1.%d, so this master must run that or the next minor version, "+
			"and not %s; %s", c.Minor, now, toForce)
	}
	return nil
}
