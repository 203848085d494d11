package lab_test

import (
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"testing"

	"nodeagent/test/fakecloud"
	"nodeagent/test/lab"
)

func TestOpenStackAndPolicy(t *testing.T) {
	w := newWorld(t)
	const ranges = "ALLOCATE_NODE_CIDRS: false\n"
	w.master = w.up(lab.Spec{Name: "master", Cloud: fakecloud.OpenStack, UserData: w.docs.Master + ranges})

	late := w.launch(lab.Spec{Name: "late", Cloud: fakecloud.OpenStack, Daemon: true, UserData: w.docs.Node + ranges})
	w.eventually(late, "nodeagent status || true", "the instance's meta key node-ip-range")
	late.Metadata.Set("node-ip-range", "10.244.1.0/24")

	drive := w.launch(lab.Spec{Name: "drive", Cloud: fakecloud.OpenStack, UserData: w.docs.Node + ranges})
	drive.Metadata.Set("node-ip-range", "10.244.2.0/24")
	for name, text := range drive.Metadata.ConfigDrive() {
		w.must(drive.Write("/mnt/config/"+name, text))
	}
	w.must(drive.Boot("--metadata-url=http://" + lab.Gateway + ":1")) // where nothing listens
	w.healthy(late)
	w.equal("providerID", w.field("node/late", ".spec.providerID"), "openstack:///ec200000-0000-4000-8000-000000000002")
	w.contains(w.field("node/drive", ".metadata.labels"), `zone":"nova"`)
	w.contains(w.field("node/drive", ".status.addresses"), drive.IP)
	w.equal("the nodes that the default spreads pods over", w.place("spread"), "drive late")

	w.master.Metadata.SetUserData(w.docs.Master + ranges + `
SCHEDULER_POLICY: '{"kind": "Policy", "apiVersion": "v1", "predicates": [{"name": "GeneralPredicates"}],
  "priorities": [{"name": "MostRequestedPriority", "weight": 5}]}'
SCHEDULER_CONFIG: {leaderElection: {leaderElect: false}, profiles: [{percentageOfNodesToScore: 100}]}
`)
	before := w.pids(w.master)
	w.must(w.master.Boot())
	w.restarted(w.master, before, "kube-scheduler")
	if nodes := w.place("packed"); strings.Contains(nodes, " ") {
		t.Errorf("a bin-packing policy put pods on %s", nodes)
	}

	w.master.Metadata.SetUserData(w.docs.Master + ranges + `
CLOUD_PROVIDER_FLAG: external
OS_AUTH_URL: https://keystone.lab/v3
OS_USERNAME: clerk
OS_PASSWORD: ' a#b"c '
OS_PROJECT_NAME: orchard
OS_DOMAIN_NAME: Default
`)
	w.must(w.master.Boot())
	w.equal("the mode", w.sh(w.master, "stat -c %a /etc/kubernetes/cloud-config.conf"), "600")
	w.contains(w.sh(w.master, "ps -o args= -C kubelet,kube-controller | grep -c -- --cloud-provider=external"), "2")
	encoded := w.kubectl("-n", "kube-system", "get", "secret", "cloud-config", "-o", `jsonpath={.data.cloud\.conf}`)
	conf, err := base64.StdEncoding.DecodeString(encoded)
	w.must(err)
	w.contains(string(conf), `" a#b\"c "`)
	w.healthy(late, generation(1)) // every reply has had a new random_seed
}

// place schedules six pods, and returns the nodes that they went to.
func (w *world) place(name string) string {
	w.must(w.master.Apply(fmt.Sprintf(`
apiVersion: apps/v1
kind: ReplicaSet
metadata: {name: %[1]s}
spec:
  replicas: 6
  selector: {matchLabels: {app: %[1]s}}
  template:
    metadata: {labels: {app: %[1]s}}
    spec:
      terminationGracePeriodSeconds: 0
      containers: [{name: a, image: '%s', resources: {requests: {cpu: 100m, memory: 100Mi}}}]
`, name, lab.PauseImage)))
	var nodes []string
	w.until("the pods to be placed", func() error {
		nodes = strings.Fields(w.kubectl("get", "pods", "-l", "app="+name, "-o", "jsonpath={.items[*].spec.nodeName}"))
		if len(nodes) < 6 {
			return fmt.Errorf("%d are", len(nodes))
		}
		return nil
	})
	w.kubectl("delete", "replicaset", name, "--cascade=foreground")
	return strings.Join(slices.Compact(slices.Sorted(slices.Values(nodes))), " ")
}
