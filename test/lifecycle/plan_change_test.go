package lifecycle_test

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"nodeagent/internal/node/outcome"
	"nodeagent/internal/plan"
	"nodeagent/internal/policy"
	"nodeagent/internal/state"
	"nodeagent/test/fakehost"
)

const olderLine = "# as an older agent wrote it\n"

// writtenByOlderAgent makes it as if the last agent had rendered one more line in the kubelet's file.
func (h *host) writtenByOlderAgent() {
	h.Helper()
	const path = plan.KubeletConfig
	g := h.agent().Current()
	f := &g.Plan.Files[slices.IndexFunc(g.Plan.Files, func(f plan.File) bool { return f.Path == path })]
	f.Data = append(f.Data, olderLine...)
	for _, f := range []plan.File{*f, g.File()} {
		h.must(h.root.WriteFile(f.Path, f.Data, f.Mode))
	}
}

// causes alter the kubelet's plan, and leave the document as it is.
var causes = map[string]func(*host){
	"a core":    func(h *host) { h.setCores(8) },
	"a program": func(h *host) { h.write(plan.BinDir+"/kubelet", version+" built anew") },
	"an agent": func(h *host) {
		h.stopDaemon()
		h.writtenByOlderAgent()
		h.startDaemon()
	},
}

func TestAPlanThatDiffersIsAChange(t *testing.T) {
	for name, cause := range causes {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				h := w.launch("node", w.nodeDoc+spread).booted().startDaemon()
				time.Sleep(time.Minute)
				cause(h)
				h.enters(1, policy.Waiting)
				w.contains(h.plan(), "restart kubelet.service")
				before := h.read(plan.KubeletConfig)
				h.repairs(pillar)
				w.equal("the kubelet's file", h.read(plan.KubeletConfig), before)
				h.did()

				time.Sleep(h.status().ChangeDue.Sub(w.Now()) + time.Second)
				h.is(2, policy.Verifying)
				h.restsIn(2, policy.Settled)
				h.did("restart kubelet")
				w.equal("the plan", h.plan(), "No changes.\n")
			})
		})
	}
}

func TestAPlanChangesWithoutMetadata(t *testing.T) {
	inWorld(t, func(w *world) {
		h := w.node()
		w.must(h.metadata.WriteFile("/kube-env", []byte("MAX_PODS: x\n"), 0o600))
		h.writtenByOlderAgent()
		h.startDaemon().enters(2, policy.Verifying)
		w.contains(h.restsIn(2, policy.Refused).LastError, "MAX_PODS")
	})
}

func TestARollbackBringsBackTheFilesThatWereThere(t *testing.T) {
	inWorld(t, func(w *world) {
		h := w.node()
		h.writtenByOlderAgent()
		old := h.read(plan.KubeletConfig)
		h.setCores(8)
		h.boot(outcome.Done)
		h.rollback(1)
		h.runs(plan.Kubelet, old)

		h.machine.Events()
		h.startDaemon().repairs(plan.KubeletConfig)
		h.did("restart kubelet")
		w.equal("the kubelet's file", h.read(plan.KubeletConfig), old)
		w.contains(h.restsIn(1, policy.Held).Held, "the plan for this agent and machine was rolled back by hand")

		h.setCores(4) // another plan has not been tried
		h.restsIn(3, policy.Settled)
	})
}

func TestARollbackKeepsNewerCredentialsInOlderFiles(t *testing.T) {
	inWorld(t, func(w *world) {
		h := w.node()
		h.writtenByOlderAgent()
		old := h.read(plan.KubeletConfig)
		const token = "newer1.0123456789abcdef"
		h.setDoc(killsKubelet + "BOOTSTRAP_TOKEN: " + token + "\n")
		h.boot(outcome.Held)
		h.runs(plan.Kubelet, old, token)
		h.machine.Events()
		h.boot(outcome.Held)
		h.did()
	})
}

func TestARollbackSaysThatItCannotBringBackAProgram(t *testing.T) {
	inWorld(t, func(w *world) {
		h := w.node()
		h.write(plan.BinDir+"/kube-proxy", version+" "+fakehost.Fatal)
		h.boot(outcome.Failed, "kube-proxy.service keeps crashing", "cannot bring back the image's binaries",
			plan.BinDir+"/kube-proxy", "generation 1 is not healthy either")
		h.is(1, policy.Held)

		h.startDaemon().installKubernetes(version)
		h.restsIn(3, policy.Settled)
	})
}

func TestAPlanThatNoLongerWorksIsNotWaitedOn(t *testing.T) {
	for name, c := range map[string]struct {
		cause func(*host)
		want  string
	}{
		"another address": {func(h *host) { h.machine.SetAddress(netip.MustParseAddr("10.77.0.99")) }, "10.77.0.99"},
		"a program that has moved": {func(h *host) {
			h.must(h.root.RemoveAll(plan.BinDir))
			h.write("/usr/bin/kubelet", version+" moved")
			h.write("/usr/bin/kube-proxy", version+" moved")
		}, "ExecStart=/usr/bin/kubelet"},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				h := w.launch("node", w.nodeDoc+spread).booted()
				c.cause(h)
				h.machine.Reboot()
				if took := h.startDaemon().enters(2, policy.Settled); took > 30*time.Second {
					w.Errorf("it took %s", took)
				}
				h.rollback(1) // nor does a rollback bring it back
				h.runs(plan.Kubelet, c.want)
			})
		})
	}
}

func TestALostStateStillHoldsAPlan(t *testing.T) {
	inWorld(t, func(w *world) {
		h := w.node()
		h.setCores(8)
		h.boot(outcome.Done)
		h.rollback(1)
		h.machine.Events()
		h.write(state.Path, "{")
		h.boot(outcome.Done)
		w.contains(h.status().Held, "by hand")
		h.write(state.Path, "{")
		h.write(state.SparePath(state.Path), "{")
		h.boot(outcome.Held, "the reason was lost with the state")
		h.did()
	})
}

func TestDHCPMayAnswerLate(t *testing.T) {
	for uptime, generation := range map[string]int{"5.00 9.00": 1, "90.00 99.00": 2} {
		t.Run(uptime, func(t *testing.T) {
			inWorld(t, func(w *world) {
				h := w.launch("node", w.nodeDoc)
				h.write("/proc/uptime", uptime)
				h.machine.SetAddress(netip.Addr{})
				h.startDaemon()
				time.Sleep(20 * time.Second)
				h.machine.SetAddress(netip.MustParseAddr("10.77.0.99"))
				h.restsIn(generation, policy.Settled)
				h.runs(plan.Kubelet, "--node-ip=10.77.0.99")
			})
		})
	}
}
