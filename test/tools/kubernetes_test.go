package tools

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestOfficialDownloadChecksItsChecksum(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case strings.HasSuffix(r.URL.Path, ".sha256"):
			fmt.Fprintf(w, "%x\n", sha256.Sum256([]byte("program")))
		case strings.HasPrefix(r.URL.Path, "/good/"):
			fmt.Fprint(w, "program")
		default:
			fmt.Fprint(w, "tampered")
		}
	}))
	defer server.Close()
	dir := t.TempDir()
	if err := download(t.Context(), server.URL+"/bad", dir); err == nil || !strings.Contains(err.Error(), "SHA-256") {
		t.Fatalf("a tampered program gave %v", err)
	}
	if err := download(t.Context(), server.URL+"/good", dir); err != nil {
		t.Fatal(err)
	}
	if got, _ := os.ReadFile(filepath.Join(dir, "kubectl")); string(got) != "program" {
		t.Errorf("kubectl holds %q", got)
	}
}
