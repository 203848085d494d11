package fleet

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func loginWith(t *testing.T, text string) Login {
	t.Helper()
	path := filepath.Join(t.TempDir(), "config")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return Login{Kubeconfig: path}
}

func TestARepeatedKeyAndImpersonationWorkAsInKubectl(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Impersonate-User") != "ann" || r.Header.Get("Impersonate-Uid") != "4711" {
			t.Errorf("got the headers %v", r.Header)
		}
		fmt.Fprint(w, map[string]string{
			"": `{"metadata": {"continue": "next"},
				"rows": [{"cells": ["a", "Ready,SchedulingDisabled"], "object": {"metadata": {"name": "a"}}}]}`,
			"next": `{"rows": [{"cells": ["b", "NotReady"], "object": {"metadata": {"name": "b"}}}]}`,
		}[r.URL.Query().Get("continue")])
	}))
	defer server.Close()
	api, err := loginWith(t, `current-context: old
clusters: [{name: pear, cluster: {server: '`+server.URL+`', insecure-skip-tls-verify: true}}]
users: [{name: u, user: {token: t, as: ann, as-uid: '4711'}}]
contexts: [{name: pear, context: {cluster: pear, user: u}}]
current-context: pear
`).Open()
	if err != nil {
		t.Fatal(err)
	}
	m, err := listMembers(t.Context(), api)
	if err != nil || len(m) != 2 || m[0].Name != "a" || !m[0].Ready || m[1].Name != "b" || m[1].Ready {
		t.Errorf("got %+v and %v", m, err)
	}
}

func TestABadKubeconfigIsNotQuoted(t *testing.T) {
	_, err := loginWith(t, "users: [{name: u, user: {token: hunter2}}, {name: u, user: {token: hunter2}}]").Open()
	if text := fmt.Sprint(err); !strings.Contains(text, "is not a kubeconfig") || strings.Contains(text, "hunter2") {
		t.Errorf("got %s", text)
	}
}
