package client

import (
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/klog/v2"

	"nodeagent/internal/kube/kubeconfig"
	"nodeagent/internal/pki"
	"nodeagent/internal/plan"
)

const token = "quince-7391"

// inMemory is a transport that calls a handler.
type inMemory http.HandlerFunc

func (h inMemory) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	w.Header().Set("Content-Type", "application/json")
	h(w, r)
	if r.Context().Err() != nil {
		return nil, r.Context().Err()
	}
	return w.Result(), nil
}

func filesFor(server string, ca []byte) Files {
	return func(path string) ([]byte, error) {
		switch path {
		case plan.CABundle:
			return ca, nil
		case plan.BootstrapKubeconfig:
			return kubeconfig.Config{Server: server, CAFile: plan.CABundle, Token: token}.Text(), nil
		}
		return nil, fs.ErrNotExist
	}
}

func open(t *testing.T, handler inMemory) *Client {
	t.Helper()
	ca, err := pki.NewCA("test", time.Now())
	if err != nil {
		t.Fatal(err)
	}
	c, err := Factory{filesFor("https://master.test", ca.CertPEM()), handler}.Open(plan.BootstrapKubeconfig)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestRetryAfterIsObeyed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls []time.Time
		c := open(t, func(w http.ResponseWriter, _ *http.Request) {
			if calls = append(calls, time.Now()); len(calls) == 1 {
				w.Header().Set("Retry-After", "17")
				w.WriteHeader(http.StatusTooManyRequests)
			}
			fmt.Fprint(w, `{}`)
		})
		_, err := c.Node(t.Context(), "n")
		if err != nil || len(calls) != 2 || calls[1].Sub(calls[0]) != 17*time.Second {
			t.Errorf("got %v after calls at %v", err, calls)
		}
	})
}

func TestRequestsAreNotThrottled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, start := open(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{}`) }), time.Now()
		for range 50 {
			if _, err := c.Node(t.Context(), "n"); err != nil || !time.Now().Equal(start) {
				t.Fatalf("got %v after %s", err, time.Since(start))
			}
		}
	})
}

func TestASilentServerIsGivenUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, start := open(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }), time.Now()
		if _, err := c.Node(t.Context(), "n"); err == nil || time.Since(start) != 10*time.Second {
			t.Errorf("got %v after %s", err, time.Since(start))
		}
	})
}

func TestALoginThatIgnoresTheContextIsAbandoned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stuck := make(chan struct{})
		defer close(stuck)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		login := abandonable{inMemory(func(http.ResponseWriter, *http.Request) { <-stuck })}
		c := &Client{http: &http.Client{Transport: login}}
		if err := c.Probe(ctx, "https://master.test/"); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
	})
}

func TestALongRefusalKeepsItsReasonAndItsEnd(t *testing.T) {
	c := open(t, func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusConflict)
		fmt.Fprintf(w, `{"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": 409,
			"reason": "AlreadyExists", "message": "the object %s the cause"}`, strings.Repeat("é", 5000))
	})
	_, err := c.Node(t.Context(), "n")
	text := fmt.Sprint(err)
	if !apierrors.IsAlreadyExists(err) || !strings.HasPrefix(text, "409 Conflict: the object") ||
		!strings.HasSuffix(text, "é the cause") || len([]rune(text)) > maxMessage+20 {
		t.Errorf("got %s", text)
	}
}

func TestAProbeNamesTheCheckThatFails(t *testing.T) {
	c := open(t, func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "[+]ping ok\n[-]etcd failed\nreadyz check failed", http.StatusInternalServerError)
	})
	err := c.Probe(t.Context(), "https://master.test/readyz")
	if fmt.Sprint(err) != "500 Internal Server Error: [-]etcd failed" {
		t.Errorf("got %v", err)
	}
}

func TestARedirectIsNotFollowed(t *testing.T) {
	c := open(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Host != "master.test" {
			t.Errorf("the token went to %s", r.URL.Host)
		}
		http.Redirect(w, r, "https://other.test/", http.StatusFound)
	})
	if _, err := c.Node(t.Context(), "n"); Code(err) != http.StatusFound {
		t.Errorf("got %v", err)
	}
}

func TestCallsAndKlogAreLoggedAtDebugLevelWithoutSecrets(t *testing.T) {
	core, logs := observer.New(zap.DebugLevel)
	SetLogger(zap.New(core))
	defer SetLogger(nil)
	c := open(t, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `{"metadata": {"name": %q}}`, r.Header.Get("Authorization"))
	})
	if node, err := c.Node(t.Context(), "pear"); err != nil || node.Name != "Bearer "+token {
		t.Fatalf("got %v and %v", node, err)
	}
	klog.ErrorS(errors.New("plum"), "a watch failed")
	text := ""
	for _, entry := range logs.FilterLevelExact(zap.DebugLevel).All() {
		text += fmt.Sprintln(entry.ContextMap())
	}
	if !strings.Contains(text, "path:/api/v1/nodes/pear status:200") || !strings.Contains(text, "plum") ||
		strings.Contains(text, token) {
		t.Errorf("logged:\n%s", text)
	}
}

func TestCloseEndsTheConnectionsAndNoProxyIsUsed(t *testing.T) {
	closed := make(chan struct{})
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Date", "Tue, 03 Mar 2026 04:05:06 GMT")
		fmt.Fprint(w, `{"gitVersion": "v1.34.2"}`)
	}))
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateClosed {
			close(closed)
		}
	}
	server.StartTLS()
	defer server.Close()
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	c, err := Factory{Read: filesFor(server.URL, ca)}.Open(plan.BootstrapKubeconfig)
	if err != nil {
		t.Fatal(err)
	}
	if v, err := c.Version(t.Context()); err != nil || v.Minor != 34 || c.Date().Day() != 3 || c.network.Proxy != nil {
		t.Errorf("got %v and %v at %s", v, err, c.Date())
	}
	c.Close()
	<-closed
}

func TestAnUntrustedServerCannotSendTooMuch(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, strings.Repeat(" ", maxUntrusted), `{"gitVersion": "v1.34.2"}`)
	}))
	defer server.Close()
	c, err := Untrusted(server.URL)
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	if _, err := c.Version(t.Context()); !errors.As(err, new(*http.MaxBytesError)) {
		t.Errorf("got %v", err)
	}
}

func TestMissingCredentials(t *testing.T) {
	f := Factory{Read: filesFor("https://master.test", nil)}
	if _, err := f.Own(false); !errors.Is(err, ErrNoCertificate) {
		t.Errorf("without a certificate: got %v", err)
	}
	if _, err := f.Open(plan.BootstrapKubeconfig); fmt.Sprint(err) != plan.CABundle+" is empty" {
		t.Errorf("with an empty CA: got %v", err)
	}
}
