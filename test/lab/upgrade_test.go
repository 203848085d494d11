package lab_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"nodeagent/internal/state"
	"nodeagent/test/lab"
	"nodeagent/test/tools"
)

const (
	// firstRelease is the commit of the first release.
	firstRelease = "812beda679a55bf777062088b1218e4f2bcbda49"
	// firstVersion sorts before the version of any later build, so that dpkg sees an upgrade.
	firstVersion = "v0.0.0"

	daemonVersion = "/proc/$(systemctl show -P MainPID nodeagent)/exe version"
	// containers asks the runtime, since the API server's record of a pod may lag.
	containers = "ctr -n k8s.io tasks list | grep RUNNING | sort"
)

func TestUpgradeFromTheFirstRelease(t *testing.T) {
	w := newWorld(t)
	old, current := w.packages()

	masterDoc := w.docs.Master + "KUBE_APISERVER_REQUEST_TIMEOUT_SEC: 71\n"
	nodeDoc := w.docs.Node + "MAX_PODS: 41\n"
	w.master = w.upFromPackage(lab.Spec{Name: "master", UserData: masterDoc}, old, current)
	node := w.upFromPackage(lab.Spec{Name: "node", UserData: nodeDoc}, old, current)
	w.master.Metadata.SetUserData(masterDoc + "KUBE_APISERVER_REQUEST_TIMEOUT_SEC: 72\n")
	w.settledOn(w.master, 2)
	node.Metadata.SetUserData(nodeDoc + "MAX_PODS: 42\n")
	w.settledOn(node, 2)

	// The last digit of each setting is the generation in which the first release applied it.
	masterRuns := func(n int) {
		w.eventually(w.master, "ps -ww -o args= -C kube-apiserver", fmt.Sprintf("--request-timeout=7%ds", n))
	}
	nodeRuns := func(n int) {
		w.eventually(w.master, "kubectl get node node -o jsonpath={.status.capacity.pods}", fmt.Sprint(40+n))
	}

	unharmed := w.steadyRequests()
	units, running := w.pids(node), w.sh(node, containers)
	w.equal("the containers of two pods", strconv.Itoa(strings.Count(running, "RUNNING")), "4")

	masterGeneration := w.upgrade(w.master)
	masterRuns(2)
	nodeGeneration := w.upgrade(node)
	nodeRuns(2)
	w.requestsGoOn()
	w.restarted(node, units)

	w.rollBackToTheFirst(w.master, masterGeneration, masterRuns)
	w.rollBackToTheFirst(node, nodeGeneration, nodeRuns)
	w.requestsGoOn()
	unharmed()
	w.equal("the node's containers", w.sh(node, containers), running)
	t.Logf("%d requests were answered", w.requestCount())
}

// packages returns the first release's .deb, and a directory in which the current one is staged.
func (w *world) packages() (old, current string) { return w.packagesFrom(firstRelease) }

// packagesFrom also makes the documents like those that an earlier release's cluster new wrote.
func (w *world) packagesFrom(commit string) (old, current string) {
	w.dropSettings("VERIFY_KUBELET_CERTS", "ROLLOUT_MAX_UNAVAILABLE", "DRAIN_FOR_UPGRADE", "DRAIN_ON_NOTICE",
		"SECCOMP_DEFAULT", "POD_PIDS_LIMIT", "TLS_CIPHER_SUITES", "SERVICEACCOUNT_EXTEND_EXPIRY",
		"NODE_LABELS+", "ADMISSION_CONTROL+")
	old, err := tools.ReleasedPackage(w.t.Context(), commit, firstVersion)
	if errors.Is(err, tools.ErrNoCommit) {
		tools.Skip(w.t, err.Error())
	}
	w.must(err)
	w.must(image.Stage(w.t.Context(), w.Dir+"/current"))
	return old, w.Dir + "/current"
}

// upFromPackage boots a host by the daemon in a .deb. The staged directory goes to /root/current.
func (w *world) upFromPackage(spec lab.Spec, deb, staged string) *lab.Host {
	w.t.Helper()
	h := w.startFromPackage(spec, deb, staged)
	w.settledOn(h, 1)
	w.contains(w.sh(h, daemonVersion), "nodeagent "+firstVersion+" ")
	return h
}

func (w *world) startFromPackage(spec lab.Spec, deb, staged string) *lab.Host {
	w.t.Helper()
	h := w.builder(spec)
	w.ok(tools.Run(w.t.Context(), "cp", deb, h.Path("/root/old.deb")))
	w.ok(tools.Run(w.t.Context(), "cp", "-r", staged, h.Path("/root/current")))
	w.sh(h, `dpkg -i /root/old.deb
		cp -r /root/current/images /opt/kubernetes`)
	w.must(h.Write("/etc/nodeagent/kube-env.d/sandbox.yaml", lab.Sandbox))
	w.sh(h, "systemctl start nodeagent")
	return h
}

// installCurrent installs the current package, and waits until its daemon is ready.
func (w *world) installCurrent(h *lab.Host) {
	w.t.Helper()
	w.sh(h, "dpkg -i /root/current/*.deb")
	version := w.ok(tools.Run(w.t.Context(), w.AgentPath(), "version"))
	w.equal("the daemon's version", w.sh(h, daemonVersion), strings.TrimSpace(version))
	// The stored status may be the old daemon's, whereas systemd clears its status line at a restart.
	w.eventually(h, "systemctl show -P StatusText nodeagent", "ready")
}

// upgrade installs the current package, and returns the generation on which its daemon settles.
func (w *world) upgrade(h *lab.Host) int {
	w.t.Helper()
	w.installCurrent(h)
	// A host is also ready before the daemon has begun a change that the new agent brings.
	w.eventually(h, "nodeagent plan", "No changes.")
	var status hostStatus
	w.until(h.Name+" to settle", func() (err error) {
		status, err = settled(h)
		return err
	})
	w.equal("what is held back on "+h.Name, status.Held, "")
	w.equal("the last error on "+h.Name, status.LastError, "")
	return status.Generation
}

// rollBackToTheFirst goes back one generation at a time. The second is not far enough: one that the
// new agent made has the same settings, so only the first shows that a rollback took effect.
func (w *world) rollBackToTheFirst(h *lab.Host, from int, runs func(generation int)) {
	w.t.Helper()
	if from != 2 && from != 3 {
		w.t.Fatalf("the upgrade took %s from generation 2 to %d", h.Name, from)
	}
	for n := from - 1; n >= 1; n-- {
		w.rollBackTo(h, n)
		runs(n)
	}
}

// rollBackTo runs nodeagent rollback once for each of the generations, and expects to reach them in order.
func (w *world) rollBackTo(h *lab.Host, generations ...int) {
	w.t.Helper()
	for _, n := range generations {
		w.agent(h, "rollback", 0, fmt.Sprint("Back on generation ", n))
		w.settledOn(h, n)
	}
}

// hostStatus is part of what nodeagent status --json prints.
type hostStatus struct {
	State, Held, LastError string
	Generation             int
	ChangeDue              time.Time
}

// settled returns the status of a healthy host that has no change due or under verification.
func settled(h *lab.Host) (status hostStatus, err error) {
	shown, err := h.Run("nodeagent", "status", "--json") // it fails unless the host is healthy
	if err != nil {
		return status, err
	}
	stored, err := h.Run("cat", "/var/lib/nodeagent/state.json")
	if err != nil {
		return status, err
	}
	st, err := state.Parse([]byte(stored))
	if err := errors.Join(err, json.Unmarshal([]byte(shown), &status)); err != nil {
		return status, err
	}
	switch {
	case status.State != "ready" || !status.ChangeDue.IsZero():
		return status, fmt.Errorf("the daemon has work left:\n%s", shown)
	case st.Verification != nil || !slices.Contains(st.Good, status.Generation):
		return status, fmt.Errorf("generation %d has not passed verification yet", status.Generation)
	}
	return status, nil
}

func (w *world) settledOn(h *lab.Host, generation int) {
	w.t.Helper()
	w.until(fmt.Sprintf("%s to settle on generation %d", h.Name, generation), func() error {
		status, err := settled(h)
		if err == nil && status.Generation != generation {
			err = fmt.Errorf("it is on generation %d", status.Generation)
		}
		return err
	})
}

// requestCount returns how many of the steadyRequests have ended.
func (w *world) requestCount() (count int) {
	w.t.Helper()
	w.until("the client's log", func() error { // the API server may hold a connection to a kubelet that has restarted
		out, err := w.master.Kubectl("exec", "client", "--", "grep", "-c", "", "/tmp/log")
		if err == nil {
			count, err = strconv.Atoi(out)
		}
		return err
	})
	return count
}

// requestsGoOn waits for fifty more of the steadyRequests, since a client that has stopped sees no failure.
func (w *world) requestsGoOn() {
	w.t.Helper()
	want := w.requestCount() + 50
	w.until("more requests", func() error {
		if got := w.requestCount(); got < want {
			return fmt.Errorf("%d of %d", got, want)
		}
		return nil
	})
}
