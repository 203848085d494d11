package main

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"nodeagent/test/fakecloud"
	"nodeagent/test/lab"
)

// footprint returns a process's anonymous MiB, and the CPU seconds that its threads have used.
// The program's own pages are left out, since the kernel can drop them whenever it needs the room.
func footprint(h *lab.Host, pid string) (mebibytes, cpu float64) {
	out := sh(h, "cd /proc/"+pid+`
		awk '/RssAnon/ {print $2/1024}' status
		cat task/*/schedstat | awk '{n += $1} END {print n/1e9}'`)
	must(fmt.Sscan(out, &mebibytes, &cpu))
	return mebibytes, cpu
}

func (b *bench) idle() {
	const span = 5 * time.Minute
	title("The daemon of a Ready node on GCE, idle for " + span.String())
	docs := must(b.NewCluster())
	check(must(b.Launch(lab.Spec{Name: "master", UserData: docs.Master + "ENABLE_CLUSTER_DNS: false\n"})).Boot())
	h := must(b.Launch(lab.Spec{Name: "node", UserData: docs.Node, Daemon: true}))
	check(b.Until(time.Minute, "the node", running(h, "sh", "-c", "nodeagent status | grep 'State: *ready'")))
	time.Sleep(5 * time.Second)
	pid, asked := sh(h, "systemctl show -P MainPID nodeagent"), len(h.Metadata.Requests())
	_, before := footprint(h, pid)
	time.Sleep(span)
	memory, after := footprint(h, pid)
	goal("anonymous memory", memory, 8, " MiB")
	goal("share of a core", (after-before)/span.Seconds()*100, 0.1, "%")
	goal("requests a minute", float64(len(h.Metadata.Requests())-asked)/span.Minutes(), 2, "")
	check(h.Kill())
	b.churn(docs.Node)
}

// churn gives a daemon under --root a thousand changes.
func (b *bench) churn(doc string) {
	h := must(b.Launch(lab.Spec{Name: "churn"}))
	sh(h, "systemd-run -u churn -E NODEAGENT_METADATA_URL nodeagent run --cloud gce --root "+root)
	pid := sh(h, "systemctl show -P MainPID churn")
	for n := 1; n <= 1000; n++ {
		label := fmt.Sprintf("change=n%dx", n)
		h.Metadata.SetUserData(doc + "ROLLOUT_SPREAD: 0s\nNODE_LABELS: " + label + "\n")
		for unit := []byte(nil); !strings.Contains(string(unit), label); time.Sleep(2 * time.Millisecond) {
			unit, _ = os.ReadFile(h.Path(root + "/etc/systemd/system/kubelet.service")) // it is not there at first
			check(b.ctx.Err())
		}
		if n == 100 || n == 1000 {
			time.Sleep(time.Second)
			memory, _ := footprint(h, pid)
			line(fmt.Sprintf("under --root, after %d changes", n), "%.3g MiB anonymous", memory)
		}
	}
}

func (b *bench) crowd() {
	const agents = 200
	title(fmt.Sprintf("%d agents wait on one fake AWS, which answers 429 to half their requests for 10 s", agents))
	h := must(b.Launch(lab.Spec{Name: "node", Cloud: fakecloud.AWS, UserData: must(b.NewCluster()).Node + ownPods}))
	var requests atomic.Int64
	var throttling atomic.Bool
	h.Metadata.Update(func(d *fakecloud.Data) {
		d.Fault = func(w http.ResponseWriter, _ *http.Request) bool {
			requests.Add(1)
			refuse := throttling.Load() && rand.N(2) == 0
			if refuse {
				w.WriteHeader(http.StatusTooManyRequests)
			}
			return refuse
		}
	})
	cmd := h.Command(b.ctx, "bash", "-c", fmt.Sprintf(`for i in {1..%d}; do
		nodeagent boot --cloud aws --timeout 3m --root %s/$i 2>/dev/null && echo &
	done | wc -l`, agents, root))
	var finished strings.Builder
	cmd.Stdout = &finished
	check(cmd.Start())
	rate := func() float64 {
		requests.Store(0)
		time.Sleep(10 * time.Second)
		return float64(requests.Load()) / 10
	}
	rate() // they start
	before := rate()
	throttling.Store(true)
	during := rate()
	throttling.Store(false)
	took := timed(func() {
		h.Metadata.Set("node-ip-range", "10.244.1.0/24")
		check(cmd.Wait())
	})
	line("requests a second", "%.0f before, and %.0f meanwhile", before, during)
	line("finished", "%s of %d, within %.1f s of the range being set",
		strings.TrimSpace(finished.String()), agents, took)
}
