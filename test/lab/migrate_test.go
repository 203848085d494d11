package lab_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"nodeagent/test/lab"
	"nodeagent/test/tools"
)

const etcdVersion = "cd /etc/kubernetes/pki; " +
	"curl -fsS --http1.1 --cacert etcd-ca.crt --cert etcd.crt --key etcd.key https://127.0.0.1:2380/version"

var onNewestEtcd = []string{
	`"etcdserver":"` + tools.EtcdSteps[len(tools.EtcdSteps)-1], `"etcdcluster":"3.7.0"`, `"storage":"3.7.0"`,
}

// masterDisk returns a blank one, to launch a master with.
func (w *world) masterDisk() map[string]string {
	return map[string]string{"google-master-pd": w.ok(w.Disk(2048))}
}

func TestTheFirstReleasesEtcdIsMigrated(t *testing.T) {
	fullOnly(t)
	w := newWorld(t)
	old, staged := w.packages()
	spec := lab.Spec{Name: "master", Address: 10, UserData: w.docs.Master, Disks: w.masterDisk()}
	w.master = w.upFromPackage(spec, old, staged)
	w.contains(w.sh(w.master, etcdVersion), `"etcdcluster":"3.4.0"`)
	w.kubectl("create", "secret", "generic", "diary", "--from-literal=entry=kept")
	snapshot := w.sh(w.master, "nodeagent backup")
	w.kubectl("create", "configmap", "since")
	w.must(w.master.Kill())

	spec.Kubernetes = tools.ReadyMade // which also moves one minor version at a time
	w.master = w.launch(spec)
	w.sh(w.master, "mv /opt/etcd/3.5 /root")
	w.agent(w.master, "boot", 1, "would damage it", "/opt/etcd/3.5/etcd")
	w.sh(w.master, "mv /root/3.5 /opt/etcd")
	said := w.agent(w.master, "boot", 0, "etcd moves on to 3.6", "etcd moves on to 3.7")
	w.equal("the backups", strconv.Itoa(strings.Count(said, "backed up etcd")), "3")
	w.eventually(w.master, etcdVersion, onNewestEtcd...)
	w.equal("the Secret", w.field("secret/diary", ".data.entry"), "a2VwdA==")
	w.kubectl("get", "configmap", "since")
	w.agent(w.master, "plan", 0, "No changes.")

	w.agent(w.master, "restore --yes "+snapshot, 0, "Restored.")
	w.eventually(w.master, etcdVersion, onNewestEtcd...)
	w.equal("the restored Secret", w.field("secret/diary", ".data.entry"), "a2VwdA==")
	w.sh(w.master, "! kubectl get configmap since")

	// With no agent running, the unit itself keeps etcd from data that was put under it.
	w.sh(w.master, `systemctl stop kube-apiserver etcd; cd /mnt/disks/master-pd/var/etcd/data
		cp `+snapshot+` member/snap/db; systemctl start etcd; ! systemctl is-active etcd &&
		cmp `+snapshot+` member/snap/db`)
	w.eventually(w.master, "journalctl -u etcd", "would damage it")
}

func TestThreeOfTheFirstReleasesMastersAreMigrated(t *testing.T) {
	fullOnly(t)
	earlier := newWorld(t, threeMasters)
	old, staged := earlier.packages()
	w := trioOf(earlier)
	var specs [3]lab.Spec
	for i := range specs {
		specs[i] = lab.Spec{
			Name: fmt.Sprint("m", i+1), Address: 21 + i, Daemon: true, UserData: w.doc,
			Disks: w.masterDisk(), Kubernetes: tools.ReadyMade,
		}
		w.masters[i] = w.startFromPackage(specs[i], old, staged)
	}
	w.allHealthy()
	writes := w.write()
	specs[1].Disks = w.masterDisk() // this one's is lost
	for i, spec := range specs {
		w.must(w.masters[i].Kill())
		w.masters[i] = w.launch(spec)
		w.healthy(w.masters[i])
		if i < 2 {
			w.contains(w.sh(w.masters[i], etcdVersion), `"etcdserver":"3.5.`, `"etcdcluster":"3.4.0"`)
		}
		writes.goesOn()
	}
	for _, h := range w.masters {
		w.must(w.Until(3*patience, "the last step", func() error {
			said, _ := h.Run("sh", "-c", etcdVersion) // it is silent while it restarts
			return has(said, onNewestEtcd...)
		}))
	}
	w.allHealthy()
	writes.goesOn()
	writes.lostNothing()
}

// drainableService is two pods that a drain takes one at a time, and that serve on until no proxy sends to them.
const drainableService = `
{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {selector: {app: web}, ports: [{port: 80}]}}
---
{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: web},
  spec: {minAvailable: 1, selector: {matchLabels: {app: web}}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      terminationGracePeriodSeconds: 16
      containers:
      - name: web
        image: ` + lab.BusyboxImage + `
        args: [-c, "echo web >/tmp/index.html; exec httpd -f -h /tmp"]
        readinessProbe: {tcpSocket: {port: 80}, periodSeconds: 3, timeoutSeconds: 10}
        lifecycle: {preStop: {exec: {command: [sleep, "15"]}}}
`

func TestAClusterIsUpgradedUnderRequests(t *testing.T) {
	fullOnly(t)
	w := newWorld(t)
	docs := map[*lab.Host]string{}
	up := func(name, doc string) *lab.Host {
		h := w.up(lab.Spec{Name: name, Kubernetes: tools.PreviousKubernetes, Daemon: true, UserData: doc})
		docs[h] = doc
		return h
	}
	w.master = up("master", w.docs.Master)
	hosts := []*lab.Host{w.master, up("one", w.docs.Node+shortSoak), up("two", w.docs.Node+shortSoak)}
	w.must(w.master.RouteAllocated(hosts...))
	w.must(w.master.Apply(drainableService))
	w.kubectl("rollout", "status", "deployment/web", "--timeout=3m")
	fetch := "curl -sSm 10 " + w.field("service/web", ".spec.clusterIP")
	w.eventually(w.master, fetch, "web")
	w.sh(w.master, "systemd-run sh -c 'while :; do "+fetch+"; sleep 0.1; done >/root/log 2>&1'")

	for _, h := range hosts {
		w.kubectl("drain", h.Name, "--ignore-daemonsets", "--timeout=3m")
		h.Metadata.SetUserData(docs[h] + w.release(tools.Current))
		w.settledOn(h, 2)
		w.kubectl("uncordon", h.Name)
		w.equal("the kubelet", w.field("node/"+h.Name, ".status.nodeInfo.kubeletVersion"), "v"+tools.Current)
	}
	w.contains(w.kubectl("get", "--raw", "/version"), "v"+tools.Current)
	w.equal("the answers", w.sh(w.master, "sort -u /root/log"), "web")
	w.sh(w.master, `test -n "$(find /root/log -newermt '-15 seconds')"`)
	t.Logf("%s requests were answered", w.sh(w.master, "wc -l </root/log"))
}
