package service

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"nodeagent/internal/await"
	"nodeagent/internal/text/problem"
	"nodeagent/test/fakecloud"
)

func send(t *testing.T, handler http.HandlerFunc) (Reply, error) {
	wire := NewWire(&url.URL{Scheme: "https", Host: "metadata.test"})
	wire.Next = fakecloud.Transport{Handler: handler}
	return wire.Send(t.Context(), http.MethodGet, "http://default.test/key", http.Header{}, "")
}

func TestRequestsGoToTheEndpoint(t *testing.T) {
	reply, err := send(t, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.URL) })
	if string(reply.Body) != "https://metadata.test/key" {
		t.Errorf("got %q, %v", reply.Body, err)
	}
}

func TestOnlyA404MeansAbsent(t *testing.T) {
	for _, status := range []int{http.StatusNotFound, http.StatusFound, http.StatusForbidden, http.StatusBadGateway} {
		reply, err := send(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Location", "https://other.test/")
			w.WriteHeader(status)
		})
		if absent := status == http.StatusNotFound; reply.Absent != absent || (err == nil) != absent {
			t.Errorf("%d: got %+v, %v", status, reply, err)
		}
	}
}

func TestThrottlingCarriesRetryAfter(t *testing.T) {
	_, err := send(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", "6")
		w.WriteHeader(http.StatusTooManyRequests)
	})
	if !errors.Is(err, ErrThrottled) || new(await.Backoff).Failed(err) != 6*time.Second {
		t.Errorf("got %v", err)
	}
}

func TestAnOversizedReplyIsBadInput(t *testing.T) {
	_, err := send(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, strings.Repeat("x", MaxReply+1)) })
	if !errors.As(err, new(problem.List)) {
		t.Errorf("got %v", err)
	}
}

func TestProviderID(t *testing.T) {
	for zone, want := range map[string]string{"a\n": "x://a/vm", "a/b": "x://a%2Fb/vm", " ": ""} {
		if got := ProviderID("x://", zone, "vm"); got != want {
			t.Errorf("%q: got %q", zone, got)
		}
	}
}
