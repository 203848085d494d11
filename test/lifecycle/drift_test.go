package lifecycle_test

import (
	"encoding/base64"
	"regexp"
	"strings"
	"testing"
	"time"

	"nodeagent/internal/node/outcome"
	"nodeagent/internal/pki"
	"nodeagent/internal/plan"
	"nodeagent/internal/plan/step"
	"nodeagent/internal/policy"
)

// repairs checks that the daemon undoes an edit, and says so once.
func (h *host) repairs(path string) {
	h.Helper()
	good := h.read(path)
	h.logs.TakeAll()
	h.write(path, "edited")
	h.until("the repair of "+path, func() bool { return h.read(path) == good })
	time.Sleep(time.Minute)
	h.equal("the times that it is told of", strings.Count(h.logged(), "restored "+path), 1)
	if n := strings.Count(h.logged(), "repairing"); n > 1 {
		h.Fatalf("%d repairs were begun", n)
	}
}

func TestDriftIsRepairedWithNoGenerationOrTrial(t *testing.T) {
	inWorld(t, func(w *world) {
		h := w.node().startDaemon()
		h.repairs(plan.KubeletConfig)
		h.did("restart kubelet")
		h.repairs(pillar)
		h.did()
		h.machine.StopUnit(plan.Proxy)
		h.restsIn(1, policy.Settled)
		h.did("start kube-proxy")
	})
}

func TestDriftIsRepairedWhileTheDocumentIsInvalid(t *testing.T) {
	for name, steps := range map[string]step.Set{"all steps": step.All(), "only params": {step.Params}} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				h := w.launch("node", w.nodeDoc)
				h.steps = steps
				h.booted().startDaemon().setDoc("NUM_NODES: [\n")
				w.until("the refusal", func() bool { return h.status().Change == policy.Refused })
				h.repairs(pillar)

				h.stopDaemon() // a new daemon has only what is stored
				h.startDaemon().repairs(pillar)
				w.contains(h.status().LastError, "kube-env")
			})
		})
	}
}

func TestOnlyRepairsWhatItLastWrote(t *testing.T) {
	inWorld(t, func(w *world) {
		h := w.node()
		h.steps = step.Set{step.Params}
		h.setDoc("NUM_NODES: 7\n")
		h.startDaemon()
		w.until("the new pillar", func() bool { return strings.Contains(h.read(pillar), "num_nodes: 7") })
		h.setDoc("NUM_NODES: [\n")
		h.machine.StopUnit(plan.Proxy)
		h.repairs(pillar)
		h.did()
	})
}

func TestANodeOutlivesTheCertificateThatItJoinedWith(t *testing.T) {
	inWorld(t, func(w *world) {
		value := func(name string) []byte {
			return []byte(regexp.MustCompile(`(?m)^` + name + `: .([\w+/=]+)`).FindStringSubmatch(w.masterDoc)[1])
		}
		ca, err := pki.ParsePair(value("CA_CERT"), value("CA_KEY"))
		w.must(err)
		login, err := ca.Issue(pki.Spec{Name: "kubelet", Client: true}, today, time.Hour)
		w.must(err)
		encode := base64.StdEncoding.EncodeToString
		h := w.launch("node", w.nodeDoc+"BOOTSTRAP_TOKEN: ''\n"+
			"KUBELET_CERT: "+encode(login.CertPEM())+"\nKUBELET_KEY: "+encode(login.Key.PEM)+"\n")
		h.booted().startDaemon()
		h.setDoc(pods(50))
		h.restsIn(2, policy.Settled)
		w.Advance(2 * time.Hour)
		h.repairs(plan.KubeletConfig)
		h.rollback(1)

		w.must(h.root.Remove(plan.KubeletClientCert)) // now it would need it again
		h.repairs(plan.KubeletConfig)
		w.contains(h.status().LastError, "KUBELET_CERT", "expired")
	})
}

func TestRulesThatLeaveThePlanLeaveTheKernel(t *testing.T) {
	inWorld(t, func(w *world) {
		h := w.launch("node", w.nodeDoc+"NETWORK_PROVIDER: cni\n").booted()
		w.equal("whether it has rules at first", h.machine.KernelIsSet(), true)
		h.setDoc("ENABLE_METADATA_CONCEALMENT: false\n")
		w.contains(h.plan(), "remove the agent's firewall rules")
		h.boot(outcome.Done)
		w.equal("whether it has rules", h.machine.KernelIsSet(), false)
		w.equal("the next plan", h.plan(), "No changes.\n")
	})
}

func TestARepairThatWaitsKeepsTheMetricsFresh(t *testing.T) {
	inWorld(t, func(w *world) {
		h := w.node().startDaemon()
		time.Sleep(10 * time.Second)
		const metrics = "/var/lib/nodeagent/nodeagent.prom"
		w.contains(h.read(metrics), "nodeagent_healthy 1")
		w.setDown(true)
		h.machine.StopUnit(plan.Kubelet)
		time.Sleep(90 * time.Second)
		w.contains(h.read(metrics), "nodeagent_healthy 0")
	})
}
