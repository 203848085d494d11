package blackbox_test

import (
	"crypto/hmac"
	"crypto/sha256"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"nodeagent/internal/pki"
)

// An impostor who has the token copies the cluster's public authority, adds its
// own, and signs both. The lab has a real cluster; this has what that cannot be.
func TestTheTokenGoesOnlyToThePinnedCluster(t *testing.T) {
	s := onFiles(t, "")
	genuine, err := pki.ParseCerts([]byte(value(nodeDoc, "CA_CERT")))
	s.must(err)
	ca, err := pki.NewCA("impostor", time.Now())
	s.must(err)
	leaf, err := ca.Issue(pki.Spec{Name: "api", Hosts: []string{"127.0.0.1"}}, time.Now(), time.Hour)
	s.must(err)

	const secret = "0123456789abcdef"
	encode := base64.RawURLEncoding.EncodeToString
	authorities := base64.StdEncoding.EncodeToString(append(genuine.PEM(), ca.CertPEM()...))
	kubeconfig := "clusters: [{cluster: {certificate-authority-data: " + authorities + "}}]"
	header, mac := encode([]byte(`{"alg":"HS256","kid":"abcdef"}`)), hmac.New(sha256.New, []byte(secret))
	fmt.Fprint(mac, header, ".", encode([]byte(kubeconfig)))
	var tokenSeen atomic.Bool
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "" {
			tokenSeen.Store(true)
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, asJSON(map[string]any{"data": map[string]string{
			"kubeconfig": kubeconfig, "jws-kubeconfig-abcdef": header + ".." + encode(mac.Sum(nil)),
			"kubelet": "clusterDNS: [10.9.0.10]",
		}}))
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.TLS = &tls.Config{
		Certificates: []tls.Certificate{{Certificate: [][]byte{leaf.Cert.Raw}, PrivateKey: leaf.Key.Signer}},
	}
	server.StartTLS()
	defer server.Close()
	doc := "KUBERNETES_MASTER_NAME: " + server.Listener.Addr().String() + "\n" +
		"BOOTSTRAP_TOKEN: abcdef." + secret + "\nCA_CERT_HASH: "

	s.setDoc(doc + pki.Pin(genuine[0]))
	s.run("validate "+s.dir+"/kube-env", 0, "Valid.")
	waiting := s.start("boot")
	waiting.says("certificate signed by unknown authority")
	if tokenSeen.Load() {
		t.Fatal("the token went to a server that the pinned authority has not certified")
	}

	s.setDoc(doc + pki.Pin(ca.Cert))
	waiting.ends(0)
	s.contains(s.read("/etc/kubernetes/kubelet-config.yaml"), "10.9.0.10")
	if got := s.read("/etc/kubernetes/pki/ca-certificates.crt"); got != string(ca.CertPEM()) || !tokenSeen.Load() {
		t.Errorf("the node trusts:\n%s", got)
	}
	server.Close()
	s.run("plan", 0, "No changes.")
}
