package controller

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"

	"nodeagent/internal/cloud"
	"nodeagent/internal/cloud/providers"
	"nodeagent/internal/kube/bootstrap"
	"nodeagent/internal/kube/kubeapi"
	"nodeagent/internal/kube/kubeconfig"
	"nodeagent/internal/metadata/aws"
	"nodeagent/internal/plan"
	"nodeagent/test/fakecloud"
	"nodeagent/test/fakecloud/fakeidentity"
)

var listed = map[string]string{
	fakecloud.GCE: "nodes@orchard.iam.gserviceaccount.com",
	fakecloud.AWS: "arn:aws:iam::" + fakecloud.AWSAccount + ":role/fleet/Nodes",
}

// direct hands requests to a handler, so that none leaves the process and the clock can be a fake one.
type direct struct{ http.Handler }

func (d direct) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	d.ServeHTTP(w, r)
	return w.Result(), nil
}

// stub is an API server that has some objects to read, and notes what is written.
type stub struct {
	mu      sync.Mutex
	objects map[string]string
	writes  []string
}

func (s *stub) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch text, found := s.objects[r.URL.Path]; {
	case r.Method != http.MethodGet:
		s.writes = append(s.writes, r.Method+" "+r.URL.Path)
		fmt.Fprint(w, "{}")
	case found:
		_, _ = w.Write([]byte(text))
	default:
		http.NotFound(w, r)
	}
}

// world is a controller on a fake cloud and a fake clock.
type world struct {
	*testing.T
	*controller
	cloud   string
	account fakecloud.Account
	server  stub
	serial  int
}

func onEachCloud(t *testing.T, test func(*world)) {
	for cloud := range listed {
		t.Run(cloud, func(t *testing.T) { onCloud(t, cloud, test) })
	}
}

func onCloud(t *testing.T, cloud string, test func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, cloud: cloud, controller: &controller{log: zap.NewNop(), limits: newLimits()}}
		name := listed[cloud]
		if cloud == fakecloud.AWS {
			name = aws.CanonicalRole(name)
		}
		w.Controller = plan.Controller{
			Self: "master", Authority: "ours", Masters: []string{"master", "m2.lab"},
			Identities:  []plan.Identity{{Name: name, Labels: map[string]string{plan.PoolLabel: "a"}}},
			ServerNames: []string{"api.lab", "*.api.example.com", "10.77.0.10"}, Domain: "cluster.local",
			Services: []netip.Prefix{netip.MustParsePrefix("10.96.0.0/16")},
		}
		w.server.objects = map[string]string{"/api/v1/pods": "{}"}
		var err error
		w.api, err = kubeapi.New(func(string) ([]byte, error) { return nil, nil },
			kubeconfig.Config{Server: "https://api"})
		w.must(err)
		w.api.Through(direct{&w.server})
		w.use(fakeidentity.Of(w.launch("master").Instance).Identity(), direct{&w.account})
		go w.vms.run(t.Context())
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
	w.handler().ServeHTTP(answer, r)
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

// written returns the writes since the last call, but for Events.
func (w *world) written() string {
	var writes []string
	for _, write := range w.server.writes {
		if !strings.Contains(write, "/events/") {
			writes = append(writes, write)
		}
	}
	w.server.writes = nil
	return strings.Join(writes, ", ")
}
