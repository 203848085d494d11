package join

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"nodeagent/test/fakecloud"
)

func TestAnOutageIsNoRefusal(t *testing.T) {
	faults := []func(http.ResponseWriter, *http.Request) bool{
		fakecloud.Throttle,
		func(w http.ResponseWriter, r *http.Request) bool { http.NotFound(w, r); return true },
		func(w http.ResponseWriter, _ *http.Request) bool { fmt.Fprint(w, "<html>a proxy</html>"); return true },
		func(w http.ResponseWriter, r *http.Request) bool {
			<-r.Context().Done()
			w.WriteHeader(http.StatusGatewayTimeout)
			return true
		},
	}
	for _, hosts := range []string{"sts. www.", "ec2. compute."} {
		onEachCloud(t, func(w *world) {
			v := w.launch("node")
			for _, fault := range faults {
				w.account.SetFault(func(rw http.ResponseWriter, r *http.Request) bool {
					return strings.Contains(hosts, strings.Split(r.Host, ".")[0]+".") && fault(rw, r)
				})
				w.answers(w.seal(v, v.request()), delayed, "")
				time.Sleep(10 * time.Second)
			}
			w.account.SetFault(nil)
			w.answers(w.seal(v, v.request()), http.StatusOK, "")
		})
	}
}

func TestACrowdInAnOutageIsToldOfThat(t *testing.T) {
	onCloud(t, fakecloud.AWS, func(w *world) {
		v := w.launch("node")
		e := w.seal(v, v.request())
		w.account.SetFault(fakecloud.Throttle)
		for range 1000 {
			if _, text := w.post("10.0.0.1", e); !strings.Contains(text, "Throttling") {
				w.Fatal(text)
			}
		}
		if calls := w.account.Calls("sts"); calls > 400 {
			w.Errorf("%d calls to STS", calls)
		}
	})
}

func TestAThousandNodesJoinAtOnceAndShareTheirCalls(t *testing.T) {
	onCloud(t, fakecloud.AWS, func(w *world) {
		var all sync.WaitGroup
		for i := range 1000 {
			v := w.launch(fmt.Sprint("ip-", i))
			e := w.seal(v, v.request())
			all.Go(func() {
				if status, text := w.post("10.0.0.1", e); status != http.StatusOK {
					w.Error(status, text)
				}
			})
		}
		all.Wait()
		// The first question is asked alone, and each later call takes all that have a place.
		if calls := w.account.Calls("ec2"); calls > 2+1000/maxInFlight {
			w.Errorf("it took %d calls", calls)
		}
	})
}

func TestInvalidRequestsCostLittle(t *testing.T) {
	onEachCloud(t, func(w *world) {
		v := w.launch("node")
		junk := w.seal(v, v.request())
		flood := func(from func(int) string) {
			for i := range 3000 { // for half a minute
				junk.Request = fmt.Appendf(nil, `{"name": "n%d", "authorities": ["ours"]}`, i)
				w.post(from(i), junk)
				time.Sleep(10 * time.Millisecond)
			}
		}
		flood(func(int) string { return "10.6.6.6" })
		other := 1
		for w.limits.invalidFrom.Of(fmt.Sprint("10.0.0.", other)) == w.limits.invalidFrom.Of("10.6.6.6") {
			other++
		}
		if status, text := w.post(fmt.Sprint("10.0.0.", other), w.seal(v, v.request())); status != http.StatusOK {
			w.Errorf("a flood from one address has shut out another: %s", text)
		}
		flood(func(i int) string { return fmt.Sprintf("10.6.%d.%d", i/256, i%256) })
		sts, own := w.account.Calls("sts"), w.account.Calls("ec2")+w.account.Calls("compute")
		if sts > 2100 || own != 1 {
			w.Errorf("%d calls to STS, and %d with the masters' own identity", sts, own)
		}
		// One Event for each of the 8 groups of names, every 10 seconds.
		events := strings.Count(w.cluster.Events(), "JoinRefused")
		if writes := w.cluster.Writes(); writes != "create configmaps/"+v.name() || events == 0 || events > 7*8 {
			w.Errorf("%d Events, and the writes %s", events, writes)
		}
		if calls := w.account.Calls("www"); calls > 1 {
			w.Errorf("Google's keys were fetched %d times", calls)
		}
	})
}
