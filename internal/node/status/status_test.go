package status

import (
	"slices"
	"strings"
	"testing"
	"time"

	"nodeagent/internal/await"
	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/node/health"
	"nodeagent/internal/policy"
	"nodeagent/internal/state"
)

func TestTextAndMetrics(t *testing.T) {
	now := time.Unix(1_800_000_000, 0)
	for name, c := range map[string]struct {
		view         View
		text, metric string
	}{
		"healthy":   {View{Healthy: true}, "Health: healthy", "healthy 1"},
		"unhealthy": {View{Fault: "kubelet is down"}, "Health: not healthy: kubelet is down", "healthy 0"},
		"paused": {View{Paused: true, Record: Record{State: Ready}},
			"State: ready, paused (run nodeagent resume to continue)", "paused 1"},
		"held": {View{Held: "rolled back"}, "Held: rolled back", "held 1"},
		"queued": {View{Record: Record{Change: policy.Queued}},
			"Next change: when this host gets a rollout slot; see nodeagent fleet status", `change{phase="queued"} 1`},
		"draining": {View{Interruption: Interruption{Text: "preempted", Draining: true}},
			"Interruption: preempted; the host is draining", "draining 1"},
		"a label that needs escapes": {
			View{Record: Record{Awaiting: &await.Progress{What: `"a\b"`, Since: now.Add(-time.Minute)}}},
			`Waiting for: "a\b", for 1m0s`, `waiting_since_seconds{what="\"a\\b\""} 1799999940`},
		"a unit that fails": {View{Units: []Unit{{Name: "kubelet.service", State: "failed", Restarts: 4}}},
			"Units: kubelet.service failed, 4 restarts, not healthy", `unit_healthy{unit="kubelet.service"} 0`},
		"a backup": {View{Backup: &state.Uploads{Newest: "gs://b/1.db", Taken: now.Add(-time.Hour)}},
			"Backup: gs://b/1.db, 1h0m0s old", "backup_age_seconds 3600"},
		"no backup yet": {View{Backup: &state.Uploads{Bucket: "gs://b/"}, born: now.Add(-2 * time.Hour)},
			"Backup: no snapshot has been uploaded to gs://b/ yet", "backup_age_seconds 7200"},
	} {
		for got, want := range map[string]string{
			c.view.Text(now): c.text, string(c.view.Metrics(now)): "nodeagent_" + c.metric,
		} {
			matches := func(line string) bool { return strings.Join(strings.Fields(line), " ") == want }
			if !slices.ContainsFunc(strings.Split(got, "\n"), matches) {
				t.Errorf("%s: no line is %q:\n%s", name, want, got)
			}
		}
	}
}

func TestOnlyTheLogsProbeMayFailOnAHealthyHost(t *testing.T) {
	for probe, want := range map[string]string{
		health.PodStarts: "broken", health.NamesServed: "broken", health.LogsServed: "",
	} {
		if got := (Probes{probe: "broken"}).Fault(); got != want {
			t.Errorf("%s: got %q, want %q", probe, got, want)
		}
	}
}

func TestARecorderWritesNothingUntilBegin(t *testing.T) {
	root := rootfs.FS(t.TempDir())
	r := NewRecorder(root)
	r.Update(func(record *Record) { record.State = Applying })
	if got := Read(root).State; got != NotBooted {
		t.Errorf("before Begin: got %q, want %q", got, NotBooted)
	}
	r.Begin()
	if got := Read(root).State; got != Applying {
		t.Errorf("after Begin: got %q, want %q", got, Applying)
	}
}

func TestTheTimelineIsThatOfTheFirstCompleteBoot(t *testing.T) {
	root := rootfs.FS(t.TempDir())
	for _, run := range []struct{ marks, want string }{
		{"abandoned", "abandoned"},
		{"read read booted late", "read booted"},
		{"again booted", "read booted"},
	} {
		r := NewRecorder(root)
		for name := range strings.FieldsSeq(run.marks) {
			r.Mark(name)
		}
		r.Begin()
		var got []string
		for _, event := range Read(root).Timeline {
			got = append(got, event.Name)
		}
		if strings.Join(got, " ") != run.want {
			t.Errorf("after %q: got %q, want %q", run.marks, got, run.want)
		}
	}
}
