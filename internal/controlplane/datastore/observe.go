package datastore

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"nodeagent/internal/backups"
	"nodeagent/internal/etcd/storage"
	"nodeagent/internal/node/inventory"
	"nodeagent/internal/plan"
	"nodeagent/internal/policy"
	"nodeagent/internal/render/master"
	"nodeagent/internal/state"
)

// The variables whose values are recorded on disk, and as marks in the names of uploaded snapshots.
const (
	authorityVariable  = "CA_CERT"
	restoreVariable    = "ETCD_RESTORE"
	newClusterVariable = "ETCD_START_AFRESH"
)

// Pass observes and acts on a master's data for one target of the converge loop.
type Pass struct {
	manager  *Manager
	facts    *policy.Situation
	rendered inventory.Rendering
	plan     *plan.Plan
	files    storage.Store

	// inBucket says what in the bucket shows that the cluster has existed, or is "".
	// If bucketDown is true, it says why the bucket cannot tell.
	inBucket   string
	bucketDown bool
	// backedUp is true if this pass has something new for the bucket.
	backedUp bool
}

// Observe adds to s what the disks show of a master's data. toMount is true if a disk still has to be mounted.
// The pass keeps reading s, which the loop goes on filling in.
func (m *Manager) Observe(s *policy.Situation, rendered inventory.Rendering, toMount bool) *Pass {
	p := &Pass{manager: m, facts: s, rendered: rendered, plan: s.Target.Plan, files: m.filesOf(s.Target.Plan)}
	s.Data = rendered.Data
	if p.files.Data != "" {
		p.observeData(toMount)
	}
	if s.Input != nil && p.plan.Node.Master {
		p.observeRequests()
	}
	return p
}

func (p *Pass) observeData(toMount bool) {
	s, root, home := p.facts, p.manager.config.Root, p.rendered.Stored.Home
	s.NoData = !root.Exists(p.plan.Datastore.Log)
	s.Unmounted = home.Mount != "" && toMount && !root.Exists(home.Keys)
	s.Data.Asked = p.files.Recorded(NewClusterRecord(root))
	if ticket, staged := p.files.Restoring(); staged {
		s.Data.Waiting, s.Data.Restoring = ticket.Phase == storage.Waiting, ticket.Phase != storage.Waiting
		s.Data.Committed = ticket.Phase == storage.Committed || p.plan.Datastore.Self == ""
		s.Data.Begun, s.Data.Arrived = ticket.Request, p.hasArrived(ticket)
	}
}

// record returns the text that records that a request has acted on this master.
// It names the master, because masters may share a backup directory.
func (p *Pass) record(variable, request string) string {
	return requestRecord(variable, request, p.plan.Datastore.Self)
}

func requestRecord(variable, request, self string) string {
	return strings.Join([]string{variable, request, self}, " ")
}

func (p *Pass) identityPath() string { return master.Home{Keys: p.files.Keys}.ClusterIdentityFile() }

// hasArrived reports whether a restore that began without its snapshot now has that file.
func (p *Pass) hasArrived(t storage.StagedRestore) bool {
	if p.rendered.Plan == nil || t.Snapshot != "" {
		return false
	}
	e := p.rendered.Control.Etcd
	return e.Restore == t.Request && p.manager.config.Root.Exists(e.Snapshot())
}

func (p *Pass) listBucket(ctx context.Context) (storage.Bucket, storage.Listing, error) {
	remote := p.manager.config.Remote(p.facts.Target.Input)
	defer remote.Close()
	bucket := storage.Bucket{Objects: remote, Folder: p.plan.Datastore.Bucket}
	listing, err := bucket.Read(ctx)
	listing.Uploads = backups.FutureLast(listing.Uploads, p.facts.Now)
	return bucket, listing, err
}

// ObserveBucket asks the bucket, for a master without data, whether its cluster has existed. It also drops from the
// situation those of the document's one-time requests that have already acted.
func (p *Pass) ObserveBucket(ctx context.Context) {
	c, s, data := p.manager.config, p.facts, &p.facts.Data
	lost := s.NoData || (data.Unreadable != nil && data.NewCluster != "")
	if !c.Live || !lost || s.Unmounted || p.plan.Datastore.Bucket == "" ||
		data.Restoring || s.Request.Restore != "" || data.Asked {
		return
	}
	bucket, listing, err := p.listBucket(ctx)
	if err != nil {
		data.Restore, data.NewCluster, p.bucketDown = "", "", true
		p.inBucket = fmt.Sprintf("it cannot tell whether its bucket has a snapshot (%v), "+
			"and takes no request of the document's until ETCD_BACKUP_URL can be listed or is removed", err)
		return
	}
	newest, found := backups.Marked(listing.Uploads, authorityVariable, s.Keys().Authorities...)
	if !found {
		return
	}
	p.inBucket = "it has this cluster's " + bucket.URL(newest.Name()).String()
	dropIfActed := func(variable string, request *string) {
		if listing.HasActed(backups.Mark(variable, *request)) {
			p.inBucket += ", and the document's " + variable + " has acted before"
			*request = ""
		}
	}
	dropIfActed(restoreVariable, &data.Restore)
	dropIfActed(newClusterVariable, &data.NewCluster)
	data.Forced = data.Forced || (s.Input != nil && listing.HasActed(p.forceMark(s.Input.Force)))
}

func (p *Pass) bucketIsBack(ctx context.Context) bool {
	if !p.bucketDown {
		return false
	}
	_, _, err := p.listBucket(ctx)
	return err == nil
}

// EarlierCluster says what shows a master without data that its cluster has existed, or returns "".
func (p *Pass) EarlierCluster() string {
	keys := p.facts.Keys()
	names, err := p.files.Copies()
	if err != nil {
		return "it cannot tell whether it has a snapshot: " + err.Error()
	}
	doubtful := ""
	for _, name := range names {
		contents, err := p.files.Read(name)
		if err == nil && contents.Cluster != "" && keys.Own(contents) {
			return "it has this cluster's " + name
		} else if err != nil && path.Ext(name) == ".db" {
			doubtful = cmp.Or(doubtful, "it has "+name+", which cannot be read and may be this cluster's")
		}
	}
	if p.inBucket != "" {
		return p.inBucket
	}
	m, st := p.manager, p.facts.State
	served := slices.Concat(m.readIdentity(p.identityPath()).Authorities, m.readIdentity(state.ServedPath).Authorities)
	known := slices.ContainsFunc(served, func(id string) bool { return slices.Contains(keys.Authorities, id) })
	// The first release stored no cluster identity, but its state shows whether the master has met a cluster.
	if known || (len(served) == 0 && st.Node.Backups != nil && st.HasMetCluster()) {
		return "it has served this cluster before"
	}
	if node := p.heardKubelet(); node != "" && !p.facts.Data.Asked {
		return "the node " + node + " is still running, and would stop its pods"
	}
	return doubtful
}

// Samples returns some of etcd's values for the resources whose encryption a change would narrow.
func (p *Pass) Samples(ctx context.Context) *policy.Values {
	samples, err := p.manager.config.Etcd.Samples(ctx, p.plan.Invariants, p.facts.Narrowed())
	return &policy.Values{Samples: samples, Err: err}
}

// RecordBackupPlaces writes the file at BackupPlacesPath.
func (p *Pass) RecordBackupPlaces() {
	c := p.manager.config
	places := p.files.Backups + "\n" + p.plan.Datastore.Bucket
	if err := c.Root.WriteFile(BackupPlacesPath(c.Root), []byte(places), 0o600); err != nil {
		c.Once.Warn("nodeagent reset will not know where the snapshots are", err)
	}
}
