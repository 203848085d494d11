package csr

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"nodeagent/internal/cloud"
	"nodeagent/internal/config/kube"
	"nodeagent/internal/controller/events"
	"nodeagent/internal/controller/informer"
	"nodeagent/internal/controller/vmrecord"
	"nodeagent/internal/kube/client"
	"nodeagent/internal/plan"
	"nodeagent/test/controllertest"
)

func run(t *testing.T, cluster *controllertest.Cluster, config Config) *prometheus.Registry {
	t.Helper()
	metrics := prometheus.NewRegistry()
	config.API, config.Metrics, config.Log = cluster.API, metrics, zap.NewNop()
	config.Events = events.Start(t.Context(), cluster.API.Core, "master", config.Log)
	nodes := informer.NewNodes(cluster.API.Core.Nodes(), config.Log)
	controllertest.Start(t, nodes.Run)
	controllertest.Start(t, func(ctx context.Context) { New(config).Run(ctx, nodes) })
	return metrics
}

// newCluster returns one that verifies kubelets already, so that the Reconciler connects to none.
func newCluster(t *testing.T) *controllertest.Cluster {
	t.Helper()
	cluster := controllertest.New(t, "serving.yaml")
	cluster.Add(&corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: plan.VerificationName},
		Data:       map[string]string{"verified": "true"},
	})
	return cluster
}

// request returns a request by the node "node", for a subject's name and one address.
func request(t *testing.T, name, subject, address string) *client.CSR {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	controllertest.Must(t, err)
	der, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{
		Subject:  pkix.Name{CommonName: kube.NodeUser + subject, Organization: []string{kube.NodeGroup}},
		DNSNames: []string{"node"}, IPAddresses: []net.IP{net.ParseIP(address)},
	}, key)
	controllertest.Must(t, err)
	return &client.CSR{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: certificatesv1.CertificateSigningRequestSpec{
		Request:    pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der}),
		SignerName: certificatesv1.KubeletServingSignerName,
		Username:   kube.NodeUser + "node", Groups: []string{kube.NodeGroup},
	}}
}

func decisionOf(cluster *controllertest.Cluster, name string) string {
	decision := client.Decision(cluster.CSR(name))
	return strings.TrimSpace(string(decision.Type) + " " + decision.Reason)
}

func TestDecisions(t *testing.T) {
	const claimed, actual = "10.0.0.1", "10.0.0.2" // the addresses of the Node and of its VM
	running := cloud.Found{VM: cloud.VM{
		Ref: cloud.Ref{ID: "i"}, Name: "node", Addresses: []netip.Addr{netip.MustParseAddr(actual)},
	}}
	for name, c := range map[string]struct {
		subject, address string
		// vm is nil unless the node has joined by identity.
		vm       *cloud.Found
		noTokens bool
		want     string
	}{
		"a token's node":                {"node", claimed, nil, false, "Approved OwnNames"},
		"an address not on its Node":    {"node", actual, nil, false, "Denied NotItsAddress"},
		"another node's subject":        {"other", claimed, nil, false, "Denied WrongName"},
		"no record, and no tokens":      {"node", claimed, nil, true, ""},
		"its VM's address":              {"node", actual, &running, true, "Approved OwnNames"},
		"only its Node has the address": {"node", claimed, &running, false, "Denied NotItsAddress"},
		"the cloud fails":               {"node", claimed, &cloud.Found{Err: errors.New("throttled")}, false, ""},
		"its VM is gone":                {"node", claimed, &cloud.Found{}, true, "Denied UnknownInstance"},
		"a token's node has the name":   {"node", claimed, &cloud.Found{}, false, "Approved OwnNames"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cluster := newCluster(t)
				cluster.Add(controllertest.NewNode("node", true, claimed), request(t, "csr", c.subject, c.address))
				if c.vm != nil {
					cluster.Add(vmrecord.Record{Instance: "i", ProviderID: "p"}.ConfigMap("node"))
				}
				config := Config{Settings: settings()}
				config.FindVM = func(context.Context, string) cloud.Found { return *c.vm }
				config.Settings.Identities, config.Settings.Tokens = []plan.Identity{{Name: "listed"}}, !c.noTokens
				metrics := run(t, cluster, config)
				time.Sleep(time.Second)
				if got := decisionOf(cluster, "csr"); got != c.want {
					t.Errorf("got %q, want %q", got, c.want)
				}
				if decision, reason, decided := strings.Cut(c.want, " "); decided {
					controllertest.WantMetrics(t, metrics, `nodeagent_controller_csr_decisions_total{decision="`+
						strings.ToLower(decision)+`",reason="`+reason+`"} 1`)
				} else if !strings.Contains(cluster.Events(), "node ServingDelayed") {
					t.Errorf("the Events are %q", cluster.Events())
				}
			})
		})
	}
}

func TestARequestWaitsForItsNodeAndOthersAreLeftAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := newCluster(t)
		run(t, cluster, Config{Settings: settings()})
		byPerson, forClient := request(t, "by-person", "node", "10.0.0.1"), request(t, "client", "node", "10.0.0.1")
		byPerson.Spec.Groups = []string{"people"}
		forClient.Spec.SignerName = certificatesv1.KubeAPIServerClientKubeletSignerName
		cluster.Add(request(t, "own", "node", "10.0.0.1"), byPerson, forClient)
		time.Sleep(time.Minute)
		if writes := cluster.Writes(); writes != "" {
			t.Errorf("before the Node registered, it wrote %s", writes)
		}
		cluster.Add(controllertest.NewNode("node", true, "10.0.0.1"))
		time.Sleep(time.Minute)
		if writes := cluster.Writes(); writes != "patch certificatesigningrequests/own" {
			t.Errorf("it wrote %s", writes)
		}
	})
}
