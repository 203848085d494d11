package lab_test

import (
	"testing"
	"time"

	"nodeagent/test/lab"
)

// nodeGrace is a little more than the time after which the controller manager takes a silent node for dead.
const nodeGrace = 60 * time.Second

// A controller manager that misses the nodes' heartbeats marks every pod unready, and every Service loses its
// endpoints. The master has no daemon, because the units must be safe by themselves.
func TestServicesOutlastAnOutageOfALoneMaster(t *testing.T) {
	w := newWorld(t)
	w.master = w.up(lab.Spec{Name: "master", UserData: w.docs.Master})
	w.up(lab.Spec{Name: "node", UserData: w.docs.Node})
	unharmed := w.steadyRequests()
	controllersWork := func(name string) {
		w.must(w.master.Apply("{apiVersion: v1, kind: Namespace, metadata: {name: " + name + "}}"))
		w.eventually(w.master, "kubectl get serviceaccount default -n "+name)
	}

	w.sh(w.master, "systemctl kill -s STOP etcd")
	time.Sleep(nodeGrace)
	w.sh(w.master, "systemctl kill -s CONT etcd")
	controllersWork("after-the-stall")
	w.requestsGoOn()
	unharmed()

	// Whether its watches stay away for too long is a matter of chance, so this checks that they start afresh.
	const process = "systemctl show -P InvocationID kube-controller-manager"
	for name, command := range map[string]string{"after-a-restart": "restart", "after-a-crash": "kill -s KILL"} {
		before := w.sh(w.master, process)
		w.sh(w.master, "systemctl "+command+" kube-apiserver")
		controllersWork(name)
		if w.sh(w.master, process) == before {
			t.Errorf("the controller manager has outlived systemctl %s kube-apiserver", command)
		}
	}
	w.requestsGoOn()
	unharmed()
	w.equal("the Events", w.kubectl("get", "events", "--field-selector=reason=NodeNotReady", "-o", "name"), "")
}
