package lifecycle_test

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"nodeagent/internal/kube/records"
	"nodeagent/internal/node/outcome"
	"nodeagent/internal/plan"
	"nodeagent/internal/policy"
	"nodeagent/internal/state"
	"nodeagent/test/fakehost"
)

// corrupt spoils both copies of a record.
func (h *host) corrupt(path string) {
	h.write(path, "{")
	h.write(state.SparePath(path), "{")
}

func TestARollbackFindsItsWayPastADroppedToken(t *testing.T) {
	inWorld(t, func(w *world) {
		h := w.node()
		h.setDoc(killsKubelet + "KUBE_PROXY_DAEMONSET: true\nKUBE_PROXY_TOKEN: ''\n")
		h.boot(outcome.Held)
		h.restsIn(1, policy.Held)
		w.contains(h.logged(), "does not work with the newer KUBE_PROXY_TOKEN")
		h.runs(plan.Proxy, "token: ")
	})
}

func TestARollbackFindsItsWayPastCorruptGenerations(t *testing.T) {
	inWorld(t, func(w *world) {
		h := w.node()
		for _, n := range []int{20, 30, 40, 50} {
			h.setDoc(pods(n))
			h.boot(outcome.Done)
		}
		h.write(state.GenerationPath(4), "{")
		h.rollback(4)
		h.corrupt(state.GenerationPath(3))
		h.rollback(2)
		h.runs(plan.Kubelet, "maxPods: 20")
		h.corrupt(state.GenerationPath(2))
		h.rollback(1)
	})
}

func TestACorruptOriginalStopsNeitherBootNorReset(t *testing.T) {
	inWorld(t, func(w *world) {
		h := w.launch("node", w.nodeDoc)
		h.write(plan.ContainerdConfig, "version = 2\noom_score = -7\n")
		h.booted().corrupt(state.OriginalPath(plan.ContainerdConfig))
		h.setDoc(pods(50))
		h.boot(outcome.Done)
		h.runs(plan.Containerd, "oom_score = -7")
		h.did("restart kubelet")
		h.reset(false)
	})
}

func TestALostStateLosesNothing(t *testing.T) {
	for name, lose := range map[string]func(*host){
		"deleted": func(h *host) { h.must(h.root.Remove(state.Path)) },
		"both copies deleted": func(h *host) {
			h.must(h.root.Remove(state.Path))
			h.must(h.root.Remove(state.SparePath(state.Path)))
		},
		"both copies corrupt": func(h *host) { h.corrupt(state.Path) },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				h := w.master()
				h.setDoc(pods(50))
				h.boot(outcome.Done)
				h.setDoc(killsKubelet)
				h.boot(outcome.Held)
				h.machine.Events()
				lose(h)
				h.boot(outcome.Held)
				h.did()
				h.rollback(1)
				h.reset(true)
				w.equal("what is left of the keys", h.count(plan.PKIDir, "*"), 0)
			})
		})
	}
}

func TestATrialThatAnOutageSpoiltIsTriedAgain(t *testing.T) {
	for name, spoil := range map[string]func(*world){
		"the API server is down": func(w *world) {
			w.setDown(true)
			time.Sleep(20 * time.Second)
			w.setDown(false)
		},
		"the Node is deleted": func(w *world) {
			time.Sleep(3 * time.Second)
			w.WithData(func(d *fakehost.Data, _ []fakehost.Key) { d.DeleteNode("node") })
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				h := w.node().startDaemon()
				h.setDoc(pods(50))
				h.enters(2, policy.Verifying)
				spoil(w)
				h.restsIn(3, policy.Settled)
				h.runs(plan.Kubelet, "maxPods: 50")
			})
		})
	}
}

func TestAMastersTrialThatLostItsQuorumIsTriedAgain(t *testing.T) {
	inWorld(t, func(w *world) {
		masters := w.trio()
		masters[0].setDoc(timeout)
		masters[0].enters(2, policy.Verifying)
		masters[1:].powerOff()
		masters[0].enters(1, policy.Held)
		for _, h := range masters[1:] {
			h.setDoc(timeout)
			h.powerOn()
		}
		w.until("all have it", func() bool { return len(masters.in(policy.Settled)) == 3 })
		masters[0].runs(plan.APIServer, "--request-timeout=70s")
	}, members...)
}

func TestATrialProvesThatPodsWork(t *testing.T) {
	inWorld(t, func(w *world) {
		h := w.node()
		h.setDoc(stopsPods)
		h.boot(outcome.Held, "no new pod can start")
		h.setDoc("KUBELET_CONFIG: {serverTLSBootstrap: true}\n")
		h.boot(outcome.Held, "no certificate")

		born := w.launch("born", w.nodeDoc+stopsPods)
		born.boot(outcome.Failed, "no new pod can start")
		w.equal("the fault", born.status().Fault, "no new pod can start")
		born.setDoc(stopsPods + pods(50)) // what did not work before is no reason to roll back
		born.boot(outcome.Failed)
		born.is(2, policy.Settled)
	})
}

func TestTheKernelAndTheNodeAreWatched(t *testing.T) {
	inWorld(t, func(w *world) {
		h := w.launch("node", w.nodeDoc+"NODE_LABELS: team=red\n").booted().startDaemon()
		h.machine.ResetKernel()
		w.until("the repair", h.machine.KernelIsSet)
		h.did("load the firewall rules")
		h.machine.EditRule()
		time.Sleep(time.Minute)
		h.did("load the firewall rules")

		old := h.machine.PodRanges()[0]
		time.Sleep(10 * time.Second)
		h.cordon()
		synctest.Wait()
		h.deleteNode()
		synctest.Wait()
		h.did("stop kubelet", "stop the pods", "restart containerd", "start kubelet")
		time.Sleep(10 * time.Second)
		node := h.ownNode()
		w.equal("whether it is cordoned", node.Cordoned, true)
		w.equal("the range that it declares", records.Dependencies(&node.Node).PodRange, node.Spec.PodCIDRs)
		w.equal("whether that is the old one", node.Spec.PodCIDR == old, false)
		w.equal("the labels", h.ownNode().Labels, "map[team:red]")
		h.did()
	})
}

func TestANodesCredentialsWaitUntilTheyCanBeTried(t *testing.T) {
	inWorld(t, func(w *world) {
		h := w.node()
		w.setDown(true)
		h.setDoc("KUBE_PROXY_TOKEN: other\n")
		h.boot(outcome.Refused, "its credentials cannot be tested")
		h.setDoc("KUBE_PROXY_DISABLE: true\n")
		h.boot(outcome.TimedOut)
		h.is(2, policy.Starting)
	})
}

func TestATrialOfFilesThatWereEditedShowsNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		h := w.node().startDaemon()
		good := h.read(plan.KubeletConfig)
		h.setDoc(killsKubelet)
		h.enters(2, policy.Verifying)
		h.write(plan.KubeletConfig, good)
		w.until("a verdict", func() bool { return strings.Contains(h.status().Held, "keeps crashing") })
		h.restsIn(1, policy.Held)
	})
}
