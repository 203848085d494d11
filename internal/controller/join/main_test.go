package join

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"nodeagent/internal/cloud"
	"nodeagent/internal/cloud/providers"
	"nodeagent/internal/controller/events"
	"nodeagent/internal/controller/instances"
	"nodeagent/internal/kube/bootstrap"
	"nodeagent/internal/metadata/aws"
	"nodeagent/internal/plan"
	"nodeagent/test/controllertest"
	"nodeagent/test/fakecloud"
	"nodeagent/test/fakecloud/fakeidentity"
)

const (
	refused = http.StatusForbidden
	delayed = http.StatusServiceUnavailable
)

var listed = map[string]string{
	fakecloud.GCE: "nodes@orchard.iam.gserviceaccount.com",
	fakecloud.AWS: "arn:aws:iam::" + fakecloud.AWSAccount + ":role/fleet/Nodes",
}

// direct hands requests to a handler, so that none leaves the process and the clock can be a fake one.
type direct struct{ http.Handler }

func (d direct) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Host = r.URL.Host // as a server would see it
	w := httptest.NewRecorder()
	d.ServeHTTP(w, r)
	return w.Result(), nil
}

// world is a Server with a fake cloud, a fake API server and a fake clock.
type world struct {
	*testing.T
	*Server
	cloud   string
	account fakecloud.Account
	cluster *controllertest.Cluster
	metrics *prometheus.Registry
	serial  int
}

func onEachCloud(t *testing.T, test func(*world)) {
	for cloud := range listed {
		t.Run(cloud, func(t *testing.T) { onCloud(t, cloud, test) })
	}
}

func onCloud(t *testing.T, name string, test func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, cloud: name, cluster: controllertest.New(t, "joins.yaml"), metrics: prometheus.NewRegistry()}
		identity := listed[name]
		if name == fakecloud.AWS {
			identity = aws.CanonicalRole(identity)
		}
		web := cloud.NewClient(direct{&w.account})
		web.Timeout = 6 * time.Second
		apis := providers.Open(fakeidentity.Of(w.launch("master").Instance).Identity(), web)
		vms := instances.NewFinder(apis.Instances.Batch(), apis.Instances.Find)
		controllertest.Start(t, vms.Run)
		w.Server = New(Config{
			API: w.cluster.API, Attest: apis.Attestor.Verify, FindVM: vms.Find, Metrics: w.metrics, Log: zap.NewNop(),
			Events: events.Start(t.Context(), w.cluster.API.Core, "master", zap.NewNop()),
			Settings: plan.Controller{
				Self: "master", Authority: "ours", Masters: []string{"master", "m2.lab"},
				Identities: []plan.Identity{{Name: identity, Labels: map[string]string{plan.PoolLabel: "a"}}},
			},
		})
		test(w)
	})
}

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

// vm is an instance, and the agent's source on it.
type vm struct {
	*fakecloud.Instance
	attestor cloud.Attestor
}

func (w *world) launch(name string) vm {
	w.serial++
	i := fakecloud.New(w.cloud, fakecloud.Data{
		Name: name, Serial: w.serial, IP: fmt.Sprintf("10.78.%d.%d", w.serial/256, w.serial%256),
		Identity: listed[w.cloud],
	})
	w.account.Add(i)
	return vm{i, providers.Open(fakeidentity.Of(i).Identity(), nil).Attestor}
}

func (v vm) name() string {
	if v.Cloud == fakecloud.AWS {
		return v.Data().PrivateDNSName()
	}
	return v.Data().Name
}

func (v vm) request() bootstrap.Request {
	return bootstrap.Request{Name: v.name(), Authorities: []string{"ours"}}
}

func (w *world) seal(v vm, r bootstrap.Request) (e bootstrap.Envelope) {
	w.Helper()
	var err error
	e.Request, _ = json.Marshal(r)
	e.Attestation, err = v.attestor.Attestation(w.Context(), e.Binding())
	w.must(err)
	return e
}

func (w *world) post(from string, e bootstrap.Envelope) (int, string) {
	body, _ := json.Marshal(e)
	r := httptest.NewRequestWithContext(w.Context(), http.MethodPost, bootstrap.Path, bytes.NewReader(body))
	r.RemoteAddr = from + ":4242"
	answer := httptest.NewRecorder()
	w.Handler().ServeHTTP(answer, r)
	return answer.Code, answer.Body.String()
}

// answers sends a request, which must get a status and some words.
func (w *world) answers(e bootstrap.Envelope, status int, words string) {
	w.Helper()
	time.Sleep(time.Second)
	if got, text := w.post("10.0.0.1", e); got != status || !strings.Contains(text, words) {
		w.Errorf("got %d %s, want %d %q", got, text, status, words)
	}
}
