package agent

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"

	"nodeagent/internal/config/settings"
	"nodeagent/internal/etcd"
	"nodeagent/internal/host/facts"
	"nodeagent/internal/metadata"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/policy"
	"nodeagent/internal/state"
)

// The variables that leave a policy.Mark.
const (
	authorityVariable = "CA_CERT"
	restoreVariable   = "ETCD_RESTORE"
	afreshVariable    = "ETCD_START_AFRESH"
)

func (a *Agent) settingsOf(snap cloud.Input) *settings.Settings {
	return a.resolved(snap).Settings
}

// remote connects through an input's proxy, as the instance that the input was read on.
func (a *Agent) remote(snap cloud.Input) Remote {
	source := a.Source
	if source == nil {
		source = metadata.Reopen(snap, a.Root)
	}
	return a.Remote(source, a.settingsOf(snap).Proxy)
}

// marksOf returns what a generation's uploads tell a later master that has nothing but the document.
func (a *Agent) marksOf(g *state.Generation) []string {
	marks := []string{policy.Mark(authorityVariable, g.Plan.Invariants.Authority)}
	e := a.settingsOf(g.Input).Control.Etcd
	if _, unfinished := a.storeOf(g.Plan).Restoring(); unfinished { // other masters may have yet to act on it
		e.Restore = ""
	}
	for _, request := range [][2]string{{restoreVariable, e.Restore}, {afreshVariable, e.NewCluster}} {
		if request[1] != "" {
			marks = append(marks, policy.Mark(request[0], request[1]))
		}
	}
	return marks
}

// bucketMemory is what the bucket shows a blank master.
type bucketMemory struct {
	// text is as memory returns it, and outage says that it is only a doubt.
	text   string
	outage bool
}

func (j *job) listBucket(ctx context.Context) (etcd.Bucket, etcd.Listing, error) {
	web := j.remote(j.target.Input)
	defer web.Close()
	bucket := etcd.Bucket{Objects: web, Folder: j.target.Plan.Datastore.Bucket}
	listing, err := bucket.Read(ctx)
	return bucket, listing, err
}

// consultBucket tells a blank master whether its cluster has existed, and which of the document's requests have acted.
func (j *job) consultBucket(ctx context.Context) (m bucketMemory) {
	s, data := j.asked, &j.asked.Data
	settled := data.Restoring || s.Request.Restore != "" || j.store().Recorded(j.bucketDismissal())
	lost := s.NoData || (data.Unreadable != nil && data.NewCluster != "")
	if !j.Live || !lost || s.Unmounted || settled || s.Target.Plan.Datastore.Bucket == "" {
		return m
	}
	bucket, listing, err := j.listBucket(ctx)
	if err != nil {
		data.Restore, data.NewCluster = "", ""
		return bucketMemory{fmt.Sprintf("it cannot tell whether its bucket has a snapshot (%v), "+
			"and takes no request of the document's until ETCD_BACKUP_URL can be listed or is removed", err), true}
	}
	if newest, found := policy.Marked(listing.Uploads, authorityVariable, s.Keys().Authorities...); found {
		m.text = "it has this cluster's " + bucket.URL(newest.Name()).String()
	}
	for _, request := range []struct {
		variable string
		word     *string
	}{{restoreVariable, &data.Restore}, {afreshVariable, &data.NewCluster}} {
		if listing.HasActed(policy.Mark(request.variable, *request.word)) && m.text != "" {
			m.text += ", and the document's " + request.variable + " has acted before"
			*request.word = ""
		}
	}
	return m
}

func (j *job) bucketIsBack(ctx context.Context) bool {
	if !j.bucket.outage {
		return false
	}
	_, _, err := j.listBucket(ctx)
	return err == nil
}

// bucketDismissal is the note that lets this machine found a cluster whatever the bucket has, until it has done so.
func (a *Agent) bucketDismissal() string { return "dismissed the bucket on " + facts.MachineID(a.Root) }

// downloaded is a snapshot from a bucket, in a file that has no name, so that no kill leaves it behind.
type downloaded struct {
	url  string
	file *os.File
}

// errDownload marks a snapshot that may well be had at the next try.
var errDownload = errors.New("the snapshot cannot be fetched")

// fetchSnapshot returns a path that holds until the next, or until dropSnapshot.
func (j *job) fetchSnapshot(ctx context.Context, from string) (string, error) {
	if j.downloaded.url != from {
		j.dropSnapshot()
		u, err := url.Parse(from)
		if err != nil {
			return "", err
		}
		j.Log.Info("fetching " + settings.Shown(u))
		web := j.remote(j.target.Input)
		defer web.Close()
		file, err := os.CreateTemp("/var/tmp", "nodeagent-snapshot") // /tmp may be memory
		if err == nil {
			j.downloaded.file = file
			err = errors.Join(os.Remove(file.Name()), web.Download(ctx, u, file))
		}
		if err != nil {
			return "", fmt.Errorf("%w: %w", errDownload, err)
		}
		j.downloaded.url = from
	}
	return fmt.Sprint("/proc/self/fd/", j.downloaded.file.Fd()), nil
}

func (a *Agent) dropSnapshot() {
	if a.downloaded.file != nil {
		a.downloaded.file.Close()
	}
	a.downloaded = downloaded{}
}
