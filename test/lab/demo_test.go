package lab_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"nodeagent/test/lab"
	"nodeagent/test/tools"
)

func TestDemo(t *testing.T) {
	w := newWorld(t)
	var out strings.Builder
	cluster, err := w.Demo(&out)
	t.Log("\n" + out.String())
	w.must(err)
	w.master = w.Hosts()[0]
	gce, aws := w.Hosts()[1], w.Hosts()[2]
	w.must(w.master.CheckNoRouteWait(out.String()))
	w.contains(out.String(), "cluster_cidr: '10.244.0.0/16'", "num_nodes: 2")
	w.equal("providerID", w.field("node/node-gce", ".spec.providerID"), "gce://orchard/us-test1-b/node-gce")
	w.equal("providerID", w.field("node/node-aws", ".spec.providerID"), "aws:///us-test-2a/i-00000000000000003")
	w.contains(w.field("node/node-aws", ".metadata.labels"), `region":"us-test-2"`, `instance-type":"m5.large"`)
	w.contains(w.field("pod/server", ".status.podIP"), "10.244.2.")
	w.agent(w.master, "wait", 0, "2/2 Ready")

	// The pod on AWS has the larger MTU, and learns that of the path to GCE.
	client, server := w.pod("client", gce), w.pod("server", aws)
	w.until("the pod on AWS to learn the path's MTU", func() error {
		if err := server.Send(client, 9001); !errors.Is(err, syscall.EMSGSIZE) {
			return errors.Join(err, errors.New("a packet of 9001 bytes was sent"))
		}
		return nil
	})
	w.fullSizePacketsArrive(client, server, 1460)

	kept := keptDemo{w, t.TempDir()}
	w.must(cluster.Keep(kept.dir))
	kept.rollOutAndBack(gce, aws)
	kept.addOnAndRestore()

	w.ok(aws.Run("systemctl", "stop", "nodeagent", "kubelet"))
	w.kubectl("patch", "node", "node-aws", "--subresource=status", "-p",
		`{"status":{"conditions":[{"type":"Ready","status":"False","message":"it is unwell"}]}}`)
	w.agent(w.master, "wait --nodes 3 --timeout 3s", 3, "1/3 Ready", "node-aws is not Ready: it is unwell",
		"1 have not registered")
}

// keptDemo uses the demo only as a person does, through its files and scripts.
type keptDemo struct {
	*world
	dir string
}

func (k keptDemo) run(script string) (string, error) {
	out, err := tools.Run(k.t.Context(), "sh", "-ec", `cd "$0"; PATH=$0:$PATH; `+script, k.dir)
	return strings.TrimSpace(out), err
}

func (k keptDemo) shows(script string, wants ...string) {
	k.t.Helper()
	k.until(script, func() error {
		out, err := k.run(script)
		return errors.Join(err, has(out, wants...))
	})
}

// save writes a file as an editor on Windows does: with CRLF, under another name first.
func (k keptDemo) save(name, text string) {
	path := filepath.Join(k.dir, lab.DemoDocuments, name)
	k.must(os.WriteFile(path+"~", []byte(strings.ReplaceAll(text, "\n", "\r\n")), 0o600))
	k.must(os.Rename(path+"~", path))
}

func (k keptDemo) rollOutAndBack(nodes ...*lab.Host) {
	good := k.ok(k.run("cat demo-cluster/node.kube-env")) + "\nMAX_PODS: 50\n"
	k.contains(good, "ROLLOUT_SOAK: 20s")
	k.save("node.kube-env", good)
	k.shows("demo-kubectl get nodes node-gce node-aws -o jsonpath={..capacity.pods}", "50 50")
	k.shows("demo-nodeagent fleet status")

	before := map[*lab.Host]string{}
	for _, h := range nodes {
		before[h] = k.pids(h)["kubelet"]
	}
	k.save("node.kube-env", good+killsKubelet)
	k.shows("demo-nodeagent fleet status || true", "halted", "RolledBack", "kubelet.service keeps crashing")
	k.save("node.kube-env", good)
	k.shows("demo-nodeagent fleet status")
	var touched []string
	for h, pid := range before {
		if k.pids(h)["kubelet"] != pid {
			touched = append(touched, h.Name)
		}
		k.contains(k.ok(k.run("demo-shell "+h.Name+" sh -c 'hostname; nodeagent status'")), h.Name, "ready")
	}
	if len(touched) != 1 {
		k.t.Errorf("the bad edit reached %q, and should reach one node", touched)
	}
}

func (k keptDemo) addOnAndRestore() {
	k.save("addons/.hello.yaml", "an editor's swap file: {")
	k.save("addons/my hello.yaml", k.ok(k.run("cat demo-cluster/addons/hello.yaml.example")))
	k.shows("demo-kubectl logs daemonset/hello", "hello from an add-on")
	k.ok(k.run("rm demo-cluster/addons/my*"))
	k.shows("demo-kubectl get daemonsets 2>&1", "No resources found")
	k.shows("demo-nodeagent fleet status")

	k.ok(k.run(`snapshot=$(demo-shell master nodeagent backup)
		demo-kubectl delete service server
		demo-shell master nodeagent restore --yes "$snapshot"`))
	k.shows("demo-kubectl exec client -- timeout 3 wget -qO- http://server", "server")
	k.contains(k.ok(k.run("! demo-shell nowhere true 2>&1")), "usage:", "master|node-gce|node-aws")
}
