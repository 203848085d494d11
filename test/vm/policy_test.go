package vm_test

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"nodeagent/test/fakecloud"
	"nodeagent/test/lab"
	"nodeagent/test/tools"
)

const onlyFriends = `{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: web}, spec: {
podSelector: {matchLabels: {app: web}}, ingress: [{from: [{podSelector: {matchLabels: {app: friend}}}]}]}}`

// caller is a pod that logs, again and again, what an address answers.
func caller(name, address string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %[1]s, labels: {app: %[1]s}}, spec: {nodeName: vm,
containers: [{name: caller, image: '%s',
args: [-c, 'while sleep 3; do timeout 10 wget -qO- http://%s 2>/dev/null || echo nothing; done']}]}}`,
		name, lab.BusyboxImage, address)
}

// hears waits until a caller has had the same answer three more times in a row.
func (g *guest) hears(caller, answer string) {
	g.t.Helper()
	log := "/var/log/pods/default_" + caller + "_*/*/0.log"
	g.until("test -s " + log)
	before := g.sh("cat " + log + " | wc -l")
	g.until(fmt.Sprintf("sed 1,%sd %s | tail -n 3 | grep -c ' %s$' | grep -x 3", before, log, answer))
}

// It is here since the add-on needs nft_queue, which the kernel under the lab may lack.
func TestAnAddOnEnforcesNetworkPolicy(t *testing.T) {
	g := newGuest(t, fakecloud.AWS)
	template, err := os.ReadFile("testdata/network-policies.yaml")
	g.must(err)
	manifest := strings.ReplaceAll(string(template), "MASTER", lab.MasterName)
	g.must(g.lab.ServeWeb(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, manifest) // the master would see a wrong hash
	}), "addons.test"))
	g.docs.Master += fmt.Sprintf("ADDON_URLS: https://addons.test/a.yaml#sha256=%x\n", sha256.Sum256([]byte(manifest)))
	master := g.upMaster()

	program, err := os.ReadFile(g.ok(tools.NetworkPolicies(t.Context())))
	g.must(err)
	g.must(g.AddDisk("image"))
	g.must(g.Fill("image", lab.ContainerImages(map[string]string{"policies": string(program)},
		map[string][]string{"lab.test/network-policies:1": {"/policies"}})))
	g.Cloud.SetUserData(g.docs.Node)
	g.serveMetadata()
	g.boot("the first boot")
	g.sh("ctr -n k8s.io images import - </dev/disk/by-id/google-image")

	service := g.ok(master.RunWebPod("web", "vm"))
	for _, name := range []string{"friend", "stranger"} {
		g.must(master.Apply(caller(name, service)))
	}
	g.hears("stranger", "web")
	g.must(master.Apply(onlyFriends))
	g.hears("stranger", "nothing")
	g.hears("friend", "web")
	g.expect("nodeagent doctor", "No problems found.")
}
