package controller

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"nodeagent/internal/config/kube"
	"nodeagent/internal/kube/bootstrap"
	"nodeagent/internal/kube/kubeapi"
	"nodeagent/internal/pki"
	"nodeagent/internal/plan"
	"nodeagent/test/fakecloud"
)

const (
	refused = http.StatusForbidden
	delayed = http.StatusServiceUnavailable
)

func TestEvidenceServesOneRequestBriefly(t *testing.T) {
	onEachCloud(t, func(w *world) {
		v := w.launch("node")
		good := w.seal(v, v.request())

		foreign := v.request()
		foreign.Authorities = []string{"theirs"}
		stolen := w.seal(v, foreign)
		w.answers(stolen, refused, "made for another cluster")
		w.answers(bootstrap.Envelope{Request: good.Request, Attestation: stolen.Attestation}, refused, "made for another cluster")

		key, err := pki.NewKey()
		w.must(err)
		thiefs := v.request()
		thiefs.CSR, err = key.Request(kube.NodeUser+v.name(), kube.NodeGroup)
		w.must(err)
		w.answers(bootstrap.Envelope{Request: w.seal(v, thiefs).Request, Attestation: good.Attestation}, refused, "request")

		for _, text := range []string{"", "{}", "a.b.c", string(bytes.ToUpper(good.Attestation))} {
			w.answers(bootstrap.Envelope{Request: good.Request, Attestation: []byte(text)}, refused, "the attestation is not a ")
		}
		if writes := w.written(); writes != "" {
			w.Errorf("refusals have caused %s", writes)
		}
		w.answers(good, http.StatusOK, "")
		time.Sleep(5 * time.Minute)
		w.answers(good, refused, "has expired")
	})
}

func TestOnlyANodesOwnSubjectIsSigned(t *testing.T) {
	onCloud(t, fakecloud.GCE, func(w *world) {
		v := w.launch("node")
		key, err := pki.NewKey()
		w.must(err)
		for _, subject := range [][]string{
			{kube.NodeUser + "other", kube.NodeGroup}, {kube.NodeUser + "node", kube.NodeGroup, "system:masters"},
			{"admin", kube.NodeGroup}, {kube.NodeUser + "node"},
		} {
			r := v.request()
			r.CSR, err = key.Request(subject[0], subject[1:]...)
			w.must(err)
			w.answers(w.seal(v, r), refused, "is not that of the node")
		}
	})
}

func TestARolesKeysCannotStandForTheInstances(t *testing.T) {
	onCloud(t, fakecloud.AWS, func(w *world) {
		thief, victim := w.launch("thief"), w.launch("victim")
		thief.Update(func(d *fakecloud.Data) { d.Session = victim.Data().InstanceID() })
		e := w.seal(thief, victim.request())
		w.answers(e, refused, "session is named")

		var parts map[string]json.RawMessage
		w.must(json.Unmarshal(e.Attestation, &parts))
		parts["Instance"] = parts["Role"]
		e.Attestation, _ = json.Marshal(parts)
		w.answers(e, refused, "not signed with an instance's keys")

		victim.Update(func(d *fakecloud.Data) { d.Identity = "arn:aws:iam::210987654321:role/Nodes" })
		w.answers(w.seal(victim, victim.request()), refused, "of another account")
	})
}

func TestOnlyGooglesTokensForAVMCount(t *testing.T) {
	onCloud(t, fakecloud.GCE, func(w *world) {
		v := w.launch("node")
		e := w.seal(v, v.request())
		for claim, value := range map[string]any{"iss": listed[fakecloud.GCE], "email_verified": false, "google": nil} {
			claims := v.Data().Claims(e.Binding(), time.Now())
			claims[claim] = value
			e.Attestation = []byte(fakecloud.Sign(fakecloud.GoogleKey(), claims))
			w.answers(e, refused, "not a token that Google has issued to a VM")
		}
		e.Attestation = []byte(fakecloud.Sign(fakecloud.NewSigningKey(), v.Data().Claims(e.Binding(), time.Now())))
		w.answers(e, refused, "a key that is not Google's")
	})
}

func TestWhoTakesAName(t *testing.T) {
	onEachCloud(t, func(w *world) {
		old := w.launch("node")
		nodePath, recordPath := kubeapi.NodePath(old.name()), recordsPath+"/"+old.name()
		caller, err := w.identify(w.Context(), w.seal(old, old.request()), old.request())
		w.must(err)
		was := w.vms.find(w.Context(), caller.ProviderID)
		node := func(providerID, labels string) {
			w.server.objects[nodePath] = fmt.Sprintf(
				`{"metadata": {"uid": "1", "labels": {%s}}, "spec": {"providerID": %q}}`, labels, providerID)
		}
		writes := func(v vm, r bootstrap.Request, want ...string) {
			w.Helper()
			w.answers(w.seal(v, r), http.StatusOK, "")
			if got := w.written(); got != strings.Join(want, ", ") {
				w.Errorf("it wrote %q, not %q", got, want)
			}
		}
		w.server.objects["/api/v1/pods"] = `{"items": [{"metadata": {"namespace": "a", "name": "b"}}]}`
		const deletePod = "DELETE /api/v1/namespaces/a/pods/b"

		// One that has joined by token keeps its Node. A new host does not inherit it.
		node(was.ProviderID, "")
		returning := old.request()
		returning.Returning = true
		writes(old, returning, "POST "+recordsPath)
		writes(old, old.request(), "DELETE "+nodePath, deletePod, "POST "+recordsPath)

		w.server.objects[recordPath] = fmt.Sprintf(`{"metadata": {"resourceVersion": "2"}, "data":
			{"instance": %q, "providerID": %q, "identity": %q, "labels": %q}}`,
			was.ID, was.ProviderID, caller.Identity, plan.PoolLabel)
		writes(old, old.request())

		next := w.launch("node")
		next.Update(func(d *fakecloud.Data) { d.Zone = strings.TrimRight(d.Zone, "ab") + "c" })
		for _, state := range []fakecloud.State{fakecloud.Running, fakecloud.Stopped} {
			old.Update(func(d *fakecloud.Data) { d.State = state })
			w.answers(w.seal(next, returning), refused, "the name of another node")
		}
		old.Update(func(d *fakecloud.Data) { d.State = fakecloud.Deleted })
		trial := next.request()
		trial.DryRun = true
		writes(next, trial)
		writes(next, returning, "DELETE "+nodePath, deletePod, "PUT "+recordPath)

		// A record that its VM has left costs a node with a token nothing when that moves over.
		nextID := strings.NewReplacer(was.ID, next.Data().InstanceID(), old.Data().Zone, next.Data().Zone)
		w.server.objects[nodePath] = fmt.Sprintf(`{"metadata": {"uid": "1", "annotations": {%q: %q}},
			"spec": {"providerID": %q}}`, plan.DependenciesAnnotation, `{"server": "a"}`, nextID.Replace(was.ProviderID))
		writes(next, returning, "PUT "+recordPath)

		delete(w.server.objects, recordPath)
		node("", "")
		w.answers(w.seal(next, returning), refused, "without a providerID")
		node("metal://rack/1", "")
		w.answers(w.seal(next, returning), delayed, "cannot tell whether the earlier VM")
		node(was.ProviderID, fmt.Sprintf(`%q: ""`, kube.ControlPlane))
		w.answers(w.seal(next, returning), refused, "a master's name")
	})
}

func TestAVMUnderTheSameProviderID(t *testing.T) {
	onCloud(t, fakecloud.GCE, func(w *world) {
		old := w.launch("node")
		evidence := w.seal(old, old.request())
		old.Update(func(d *fakecloud.Data) { d.State = fakecloud.Deleted })
		next := w.launch("node")
		w.answers(evidence, refused, "knows no instance")
		w.server.objects[kubeapi.NodePath("node")] = fmt.Sprintf(`{"metadata": {"uid": "1", "labels": {%q: "%d"}},
			"spec": {"providerID": "gce://orchard/us-test1-b/node"}}`, plan.InstanceLabel, old.Data().NumericID())
		r := next.request()
		r.Returning = true // which is a lie
		w.answers(w.seal(next, r), http.StatusOK, "")
		if writes := w.written(); !strings.Contains(writes, "DELETE /api/v1/nodes/node") {
			w.Errorf("the earlier Node stays: %s", writes)
		}
		master := w.launch("m2")
		w.answers(w.seal(master, master.request()), refused, "a master's name")
	})
}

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

func TestManyNodesShareTheirCalls(t *testing.T) {
	onCloud(t, fakecloud.AWS, func(w *world) {
		var all sync.WaitGroup
		for i := range 500 {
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
		if calls := w.account.Calls("ec2"); calls > 2+500/cap(w.limits.working) {
			w.Errorf("it took %d calls", calls)
		}
	})
}

func TestJunkCostsLittle(t *testing.T) {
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
		for w.limits.junkFrom.of(fmt.Sprint("10.0.0.", other)) == w.limits.junkFrom.of("10.6.6.6") {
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
		if objects := slices.Compact(slices.Sorted(slices.Values(w.server.writes))); len(objects) > eventSlots+1 ||
			len(w.server.writes) > 7*eventSlots || w.account.Calls("www") > 1 {
			w.Errorf("%d writes, to %v", len(w.server.writes), objects)
		}
	})
}
