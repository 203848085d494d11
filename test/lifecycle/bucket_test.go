package lifecycle_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"nodeagent/internal/backups"
	"nodeagent/internal/node/outcome"
	"nodeagent/internal/policy"
	"nodeagent/test/fakecloud"
)

const vault = "gs://" + fakecloud.BucketName + "/"

// withBucket has the masters that are launched from now on copy their snapshots.
func (w *world) withBucket() *world {
	w.cloud, w.masterDoc = "gce", w.masterDoc+"ETCD_BACKUP_URL: "+vault+"etcd\n"
	w.Bucket.Page = 7
	return w
}

// heir loses the master with its disk, and launches another from its document and some more lines.
func (h *host) heir(lines string) *host {
	h.powerOff()
	return h.launch(h.machine.Name, h.doc+lines).startDaemon()
}

func (h *host) metrics() string { return string(h.status().Metrics(h.Now())) }

func TestTheBucketKeepsTwoDaysOfHoursAndAMonthOfDays(t *testing.T) {
	inWorld(t, func(w *world) {
		h := w.withBucket().master()
		w.Bucket.Put("etcd/notes.txt", nil)
		for hour := range 32 * 24 {
			if w.Advance(time.Hour); hour%24 < 2 || hour >= 29*24 { // the days in between need not be whole
				h.backUp()
			}
		}
		names := strings.ReplaceAll(strings.Join(w.Bucket.Keys(), " "), "etcd/", "")
		uploads := backups.ParseUploads(strings.Fields(names))
		days := map[string]bool{}
		for _, u := range uploads {
			days[u.Taken.Format(time.DateOnly)] = true
		}
		w.equal("the span of the newest 48", uploads[0].Taken.Sub(uploads[47].Taken).Round(time.Hour), 47*time.Hour)
		w.equal("the days", len(days), 30)
		w.equal("whether the older ones are one a day", len(uploads) <= 48+28, true)
		w.contains(strings.Join(w.Bucket.Keys(), " "), "notes.txt")

		for range 60 { // by hand, within a minute
			h.backUp()
		}
		w.contains(strings.Join(w.Bucket.Keys(), " "), uploads[46].Name())
	})
}

func TestAFailedUploadIsReportedAndMadeUpFor(t *testing.T) {
	inWorld(t, func(w *world) {
		h := w.withBucket().launch("master", w.masterDoc)
		h.boot(outcome.Done)
		w.contains(strings.Join(h.machine.Events(), " "), "start etcd-backup.service")
		w.Advance(time.Hour)
		w.contains(h.metrics(), "nodeagent_backup_age_seconds 36", "nodeagent_backup_failed 0")

		w.Bucket.Deny(http.MethodPut)
		name, err := h.agent().BackUp(w.Context())
		h.ends("backup", outcome.Of(err), outcome.Failed, "403 Forbidden")
		w.equal("whether the snapshot is kept", h.root.Exists(name), true)
		w.contains(h.metrics()+h.status().Text(w.Now()),
			"nodeagent_backup_failed 1", "Backup failed:", "no snapshot has been uploaded")

		time.AfterFunc(time.Minute, func() { w.Bucket.Deny() })
		h.backUp()
		w.equal("the snapshots in the bucket", len(w.Bucket.Keys()), 2)
		h.backUp()
		w.Advance(time.Hour) // a snapshot's time is cut to seconds, so the last digit may be either
		w.contains(h.metrics(), "nodeagent_backup_age_seconds 360", "nodeagent_backup_failed 0")
	})
}

func TestAMasterWithOnlyItsDocumentFindsTheBucket(t *testing.T) {
	for name, c := range map[string]struct {
		wayOut   func(h *host, url string)
		restores bool
	}{
		"restore": {func(h *host, url string) {
			_, err := h.agent().Restore(h.Context(), url, func() error { return nil })
			h.must(err)
		}, true},
		"ETCD_RESTORE": {func(h *host, url string) {
			h.doc += "ETCD_RESTORE: " + url + "\n"
			h.setDoc("")
		}, true},
		"ETCD_START_AFRESH": {func(h *host, _ string) {
			h.doc += afresh
			h.setDoc("")
		}, false},
		"reset": {func(h *host, _ string) {
			h.reset(true)
			h.startDaemon()
		}, false},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				h, id, _ := w.withBucket().founded()
				url := vault + w.Bucket.Keys()[0]
				h = h.heir("")
				h.waitsForData()
				w.contains(h.machine.Console(), "it has this cluster's "+url)

				c.wayOut(h, url)
				w.equal("whether it serves the cluster", h.comesToServe(id), c.restores)
				time.Sleep(time.Minute)
				h.backUp()
				newest := h.status().Backup.Newest
				h = h.heir("") // each of them acts once
				h.waitsForData()
				w.contains(h.status().LastError, newest)
			})
		})
	}
}

func TestABucketThatCannotBeListedFoundsNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		w.withBucket().Bucket.Deny(http.MethodGet)
		h := w.launch("master", w.masterDoc+afresh).startDaemon()
		h.waitsForData()
		w.contains(h.status().LastError, "cannot tell whether its bucket has a snapshot", "403 Forbidden")
		w.Bucket.Deny()
		h.restsIn(1, policy.Settled)
		h.backUp()

		h.doc = w.otherCluster() + only(h.doc, "ETCD_BACKUP_URL")
		h.heir("").restsIn(1, policy.Settled) // the first cluster's snapshots are not its own
	})
}

func TestASnapshotThatTheBucketLacksIsBadInput(t *testing.T) {
	inWorld(t, func(w *world) {
		h, _, _ := w.withBucket().founded()
		h.setDoc("ETCD_RESTORE: " + vault + "etcd/none.db\n")
		h.boot(outcome.Invalid, "ETCD_RESTORE", "No such object")
		w.Bucket.Deny(http.MethodGet)
		h.boot(outcome.Refused, "cannot be fetched")
		w.equal("the Secrets", len(h.machine.Serving().Secrets), 1)
	})
}

func TestThreeMastersComeBackFromTheBucket(t *testing.T) {
	inWorld(t, func(w *world) {
		masters := w.withBucket().trio()
		id := masters[0].machine.Serving().ID
		masters[1].backUp()
		w.Bucket.Deny(http.MethodGet)
		for _, h := range masters {
			h.powerOff()
		}
		for i, h := range masters {
			masters[i] = h.heir("ETCD_RESTORE: " + vault + w.Bucket.Keys()[0] + "\n")
		}
		time.Sleep(time.Minute)
		w.equal("whether a cluster is founded", masters[0].root.Exists(etcdLog), false)
		w.Bucket.Deny()
		for _, h := range masters {
			w.equal("whether it serves the cluster", h.comesToServe(id), true)
		}
	}, members...)
}

func TestASysctlThatLeavesTheDocumentGetsItsValueBack(t *testing.T) {
	inWorld(t, func(w *world) {
		h := w.node()
		for _, c := range [][2]string{
			{"SYSCTLS: {vm.swappiness: 1}\n", "1"}, {"SYSCTLS: {vm.swappiness: 2}\n", "2"}, {"", "60"},
		} {
			h.setDoc(c[0])
			h.boot(outcome.Done)
			w.equal("vm.swappiness", h.machine.Machine().Host.Sysctl("vm.swappiness"), c[1])
		}
	})
}
