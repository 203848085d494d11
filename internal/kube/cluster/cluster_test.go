package cluster

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"nodeagent/internal/api"
	"nodeagent/internal/await"
	"nodeagent/internal/kube/kubeconfig"
	"nodeagent/internal/pki"
	"nodeagent/internal/plan"
	"nodeagent/internal/policy"
	"nodeagent/internal/state"
)

// answering is a transport that answers with a status code and JSON.
type answering func(*http.Request) (int, string)

func (answer answering) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Date", "Tue, 03 Mar 2026 04:05:06 GMT")
	code, body := answer(r)
	w.WriteHeader(code)
	fmt.Fprint(w, body)
	return w.Result(), nil
}

func refusal(code int, reason string) string {
	return fmt.Sprintf(`{"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": %d, "reason": %q}`,
		code, reason)
}

// master returns the client of a master whose token changes each time that it is read.
func master(t *testing.T, answer answering) *Client {
	t.Helper()
	ca, err := pki.NewCA("test", time.Now())
	if err != nil {
		t.Fatal(err)
	}
	reads := 0
	read := func(path string) ([]byte, error) {
		if path != plan.AgentKubeconfig {
			return ca.CertPEM(), nil
		}
		reads++
		return kubeconfig.Config{Server: "https://m.test", CAFile: "ca", Token: fmt.Sprint("t", reads)}.Text(), nil
	}
	return &Client{Node: state.Node{Name: "pear", Master: true}, Read: read, Transport: answer}
}

func TestCredentialsAreReadAgainOnlyAfterClose(t *testing.T) {
	var sent []string
	c := master(t, func(r *http.Request) (int, string) {
		sent = append(sent, r.Header.Get("Authorization"))
		return 404, refusal(404, "NotFound")
	})
	for i := range 3 {
		if own, err := c.OwnNode(t.Context()); err != nil || own.UID != "" {
			t.Errorf("got %+v and %v, want no Node", own, err)
		}
		if i == 1 {
			c.Close()
		}
	}
	if !slices.Equal(sent, []string{"Bearer t1", "Bearer t1", "Bearer t2"}) {
		t.Errorf("sent %v", sent)
	}
}

func TestAWatchReportsEachChangeAndThenItsError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := master(t, func(r *http.Request) (int, string) {
			if r.URL.Query().Get("resourceVersion") != "41" {
				return 200, `{"metadata": {"resourceVersion": "41"}, "items": [{"metadata": {"uid": "a"}}]}`
			}
			const event = `{"type": %q, "object": {"apiVersion": "v1", "kind": "Node", "metadata": {"uid": %q}}}`
			return 200, fmt.Sprintf(event+event+`{"type": "ERROR", "object": %s}`,
				"DELETED", "a", "ADDED", "b", refusal(410, "Expired"))
		})
		var seen []string
		err := c.WatchNode(t.Context(), func(n policy.Node) { seen = append(seen, n.UID) })
		if !apierrors.IsResourceExpired(err) || !slices.Equal(seen, []string{"a", "", "b"}) {
			t.Errorf("got %v after %q", err, seen)
		}
	})
}

func TestAnEventIsNamedByTheServerAndKeepsItsEnd(t *testing.T) {
	for code, fails := range map[int]bool{201: false, 403: false, 500: true} {
		var sent corev1.Event
		c := master(t, func(r *http.Request) (int, string) {
			if err := json.NewDecoder(r.Body).Decode(&sent); err != nil {
				t.Error(err)
			}
			return code, "{}"
		})
		err := c.RecordEvent(t.Context(), api.Event{Warning: true, Message: strings.Repeat("x", 3000) + "cause"})
		if (err != nil) != fails || sent.Name != "" || sent.GenerateName != "pear-" || sent.Type != "Warning" ||
			len(sent.Message) != 1000 || !strings.HasSuffix(sent.Message, "cause") {
			t.Errorf("%d: got %v after sending %+v", code, err, sent)
		}
	}
}

func TestTheLockUsesTheServersTimeAndYieldsToAQuickerMaster(t *testing.T) {
	var sent []byte
	c := master(t, func(r *http.Request) (int, string) {
		if r.Method == http.MethodGet {
			return 404, refusal(404, "NotFound")
		}
		sent, _ = io.ReadAll(r.Body)
		return 409, refusal(409, "AlreadyExists")
	})
	err := c.UpdateLock(t.Context(), func(at policy.LockAt) (policy.Lock, error) {
		return policy.Lock{Holder: "pear", Since: at.Now}, nil
	})
	if !await.IsVerdict(err) || !strings.Contains(string(sent), `{"holder":"pear","since":"2026-03-03T04:05:06Z"}`) {
		t.Errorf("got %v after sending %s", err, sent)
	}
}
