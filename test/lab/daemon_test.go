package lab_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"nodeagent/test/fakecloud"
	"nodeagent/test/lab"
)

const (
	// noSlots has a node change at once, without asking the masters.
	noSlots = "ROLLOUT_MAX_UNAVAILABLE:\n"
	// drainByHand has a host refuse a new minor version until someone has drained it.
	drainByHand = "DRAIN_FOR_UPGRADE: false\n"
	// killsKubelet passes validation.
	killsKubelet = "KUBELET_CONFIG: {podLogsDir: /proc/bogus}\n"
)

func generation(n int) string { return fmt.Sprintf(`"generation": %d,`, n) }

// steadyRequests has a pod on the node ask a Service ten times a second. The
// function that it returns checks that none has failed, and no pod restarted.
func (w *world) steadyRequests() func() { return w.steadyRequestsBetween("node", "node") }

func (w *world) steadyRequestsBetween(clientNode, serverNode string) func() {
	service := w.ok(w.master.RunWebPod("server", serverNode))
	w.ok(w.master.RunWebPod("client", clientNode))
	w.must(w.master.AwaitFetch("client", "http://"+service, "server"))
	w.kubectl("exec", "client", "--", "sh", "-c",
		"(while :; do timeout 10 wget -qO- "+service+" || date +'FAILED at %T'; sleep 0.1; done "+
			">/tmp/log 2>&1 </dev/null &)")
	return func() {
		w.t.Helper()
		if answers := w.kubectl("exec", "client", "--", "sort", "-u", "/tmp/log"); answers != "server" {
			w.t.Fatalf("requests have failed:\n%s\nthe server's conditions: %s\n%s", answers,
				w.field("pod/server", ".status.conditions"),
				w.kubectl("get", "events", "-o", "custom-columns=:lastTimestamp,:involvedObject.name,:message"))
		}
		w.equal("the pods' restarts", w.field("pods", ".items[*].status.containerStatuses[0].restartCount"), "0 0")
	}
}

func TestLiveChanges(t *testing.T) {
	w := newWorld(t)
	w.upMaster("")
	doc := w.docs.Node + "NODE_LABELS: team=red,shift=day\n"
	node := w.up(lab.Spec{Name: "node", Daemon: true, UserData: doc})
	w.equal("the daemon's status line", w.sh(node, "systemctl show -P StatusText nodeagent"), "ready")
	unharmed := w.steadyRequests()

	before := w.pids(node)
	doc += "MAX_PODS: 50\nNODE_LABELS: team=blue\nNODE_TAINTS: 'a=b:PreferNoSchedule'\n"
	node.Metadata.SetUserData(doc)
	w.healthy(node, generation(2))
	w.restarted(node, before, "kubelet")
	const fields = "{.status.capacity.pods},{.metadata.labels.team},{.metadata.labels.shift},"
	w.eventually(w.master, "kubectl get node node -o jsonpath="+fields, "50,blue,,")
	w.contains(w.field("node/node", ".spec.taints"), `"key":"a"`)

	for bad, reason := range map[string]string{
		killsKubelet: "keeps crashing", "KUBERNETES_MASTER_NAME: nowhere.lab\n": "nowhere.lab",
	} {
		began := time.Now()
		node.Metadata.SetUserData(doc + bad)
		w.healthy(node, generation(2), `"held": "the document was rolled back`, reason)
		t.Logf("back on the old generation after %s", time.Since(began).Round(time.Second))
		w.contains(w.kubectl("get", "node", "node"), " Ready ")
	}
	// It is remembered, also by a daemon that starts anew and by nodeagent boot.
	before = w.pids(node)
	w.sh(node, "systemctl restart nodeagent")
	w.agent(node, "boot", 1, "rolled back", "until the document changes")

	for bad, reason := range map[string]string{
		"NODE_LABELS: '= ='\n":           "NODE_LABELS: the key",
		"HOSTNAME_OVERRIDE: other\n":     "drain the node, run nodeagent reset",
		"NODE_IP_RANGE: 10.244.9.0/24\n": "the pod range cannot change", w.docs.Master: "the role cannot change",
	} {
		node.Metadata.SetUserData(doc + bad)
		w.healthy(node, generation(2), reason)
	}
	node.Metadata.SetUserData("")
	w.eventually(node, "journalctl -u nodeagent", "kube-env has vanished")
	w.eventually(node, "cat /run/nodeagent/nodeagent.prom", "nodeagent_healthy 1", "nodeagent_generation 2",
		`nodeagent_unit_healthy{unit="kubelet.service"} 1`)
	w.sh(node, "systemctl stop nodeagent; ! test -e /run/nodeagent/nodeagent.prom")
	w.restarted(node, before)

	// A new build of a program is a change too.
	node.Metadata.SetUserData(doc)
	w.sh(node, "c=$(command -v containerd); cp $c $c.next; echo >>$c.next; mv $c.next $c")
	w.sh(node, "systemctl start nodeagent")
	w.healthy(node, generation(5), `"change": "settled"`)
	w.restarted(node, before, "containerd")
	unharmed()
}

func TestDriftAndCooperation(t *testing.T) {
	w := newWorld(t)
	w.upMaster("")
	doc := w.docs.Node + noSlots
	node := w.up(lab.Spec{Name: "node", Daemon: true, UserData: doc})
	w.sh(node, `echo 'maxPods: 1' >> /etc/kubernetes/kubelet-config.yaml
		rm /etc/systemd/system/kube-proxy.service
		chmod 666 /etc/kubernetes/bootstrap.kubeconfig`)
	w.eventually(node, "journalctl -u nodeagent", "kubelet-config.yaml: its content differed",
		"kube-proxy.service: it was missing", "its mode was 0666, not 0600")
	w.healthy(node)
	w.sh(node, "systemctl stop kubelet")
	w.eventually(node, "systemctl is-active kubelet")
	w.healthy(node)
	w.sh(node, "sed s/224.0.0.0/240.0.0.0/ /etc/kubernetes/firewall.nft | nft -f -") // as many rules as before
	w.eventually(node, "nft list table inet nodeagent", "224.0.0.0/4")

	w.agent(node, "pause", 0)
	w.sh(node, "systemctl stop kube-proxy")
	node.Metadata.SetUserData(doc + "MAX_PODS: 40\n")
	time.Sleep(7 * time.Second) // more than two of the daemon's looks
	w.agent(node, "status --json", 1, `"paused": true`, generation(1), "kube-proxy.service: it is inactive")
	w.agent(node, "resume", 0)
	w.healthy(node, generation(2))

	w.agent(node, "rollback", 0, "Back on generation 1")
	w.sh(node, "systemctl reload nodeagent")
	w.agent(node, "boot", 0, "rolled back by hand")
	w.healthy(node, generation(1))

	// With the API server already down, a change is no reason to roll back.
	w.sh(w.master, "systemctl stop kube-apiserver")
	node.Metadata.SetUserData(doc + "KUBE_PROXY_DISABLE: true\nMAX_PODS: 30\n")
	w.eventually(node, "nodeagent status --json || true", generation(3), "the node to be Ready")
	w.agent(node, "boot --timeout 2s", 3, "connection refused") // and the daemon's wait does not hold the lock
	w.sh(w.master, "systemctl start kube-apiserver")
	w.healthy(node, generation(3))
	w.sh(node, "! systemctl is-active kube-proxy && ! test -e /etc/kubernetes/kube-proxy-config.yaml")

	node.Metadata.Update(func(d *fakecloud.Data) {
		d.Fault = func(rw http.ResponseWriter, _ *http.Request) bool {
			rw.WriteHeader(http.StatusServiceUnavailable)
			return true
		}
	})
	w.must(node.Reboot())
	w.healthy(node, generation(3))
	w.checkClone(node)
}

// checkClone boots a copy of a node's disk as another VM, whose metadata is down.
func (w *world) checkClone(node *lab.Host) {
	w.must(node.Kill())
	node.Reimage("clone", 99)
	w.must(node.Start())
	w.eventually(node, "journalctl -b -u nodeagent", "belongs to another machine")
	w.equal("the kubelet's runs under the old name", w.sh(node, "journalctl -b -q -t kubelet | wc -l"), "0")
	node.Metadata.Update(func(d *fakecloud.Data) { d.Fault = nil })
	w.healthy(node, generation(1), `"name": "clone"`)
	w.contains(w.sh(node, "kubectl --kubeconfig /var/lib/kubelet/kubeconfig auth whoami"), "system:node:clone")
}

func TestReset(t *testing.T) {
	w := newWorld(t)
	w.upMaster("")
	node := w.launch(lab.Spec{Name: "node", Files: distribution, UserData: w.docs.Node})
	const listing = `find /etc /srv /opt/kubernetes/images \( -type f -o -type l \) -print0 |
		sort -z | xargs -0 stat -c '%n %a %N'
		cat /etc/motd /etc/containerd/config.toml`
	image := w.sh(node, listing)
	w.sh(node, "systemctl start nodeagent")
	w.healthy(node)
	w.ok(w.master.RunWebPod("web", "node"))
	w.agent(node, "reset", 2, "Continue?", "nothing was changed")
	w.agent(node, "status", 0)
	w.ok(node.Pipe("yes\n", "nodeagent", "reset"))
	w.equal("the image's files", w.sh(node, listing), image)
	w.equal("what is left", w.sh(node, `pgrep -l 'kube|httpd|nodeagent' || true
		ls -d /var/lib/nodeagent /var/lib/kubelet/p[ko]* /etc/kubernetes 2>/dev/null || true
		nft list ruleset | grep -E 'nodeagent|KUBE-SVC' || true`), "")
	w.kubectl("delete", "node", "node")
	w.must(node.Boot())

	w.agent(w.master, "reset --yes --delete-data", 0)
	w.equal("etcd's data", w.sh(w.master, "ls -d /var/lib/etcd/member /var/lib/nodeagent 2>/dev/null || true"), "")
}

func TestCertificatesAreRenewed(t *testing.T) {
	w := newWorld(t)
	w.master = w.up(lab.Spec{
		Name: "master", Daemon: true, UserData: w.docs.Master + "CERTIFICATE_LIFETIME: 1m\n",
	})
	node := w.up(lab.Spec{Name: "node", UserData: w.docs.Node})
	const sum = "md5sum /etc/kubernetes/pki/etcd.crt"
	for range 2 {
		old := w.sh(w.master, sum)
		w.eventually(w.master, fmt.Sprintf(`test "$(%s)" != %q`, sum, old))
		w.healthy(w.master)
	}
	w.until("a pod's logs", func() error { // the next renewal may come in between
		_, err := w.master.RunWebPod("web", node.Name)
		if err == nil {
			_, err = w.master.Kubectl("logs", "web")
		}
		return err
	})
}
