package lifecycle_test

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"nodeagent/internal/node/outcome"
	"nodeagent/internal/node/status"
	"nodeagent/internal/pki"
	"nodeagent/internal/plan"
	"nodeagent/internal/policy"
	"nodeagent/internal/state"
	"nodeagent/test/fakehost"
)

func (w *world) setDown(down bool) { w.With(func(api *fakehost.API) { api.Down = down }) }

func TestFirstBoot(t *testing.T) {
	inWorld(t, func(w *world) {
		h := w.launch("node", w.nodeDoc+"NODE_LABELS: team=red\n")
		h.is(0, policy.None)
		w.setDown(true)
		h.boot(outcome.TimedOut, "connection refused")
		h.is(1, policy.Starting)
		h.did("start containerd", "start kubelet", "start kube-proxy")

		w.setDown(false)
		h.boot(outcome.Done)
		h.is(1, policy.Settled)
		h.did()
		w.equal("the labels", h.ownNode().Labels, "map[team:red]")
		w.equal("the plan", h.plan(), "No changes.\n")
	})
}

func TestAGoodChangePassesItsTrial(t *testing.T) {
	inWorld(t, func(w *world) {
		h := w.node().startDaemon()
		h.setDoc(pods(50))
		h.enters(2, policy.Verifying)
		h.restsIn(2, policy.Settled)
		h.did("restart kubelet")
		h.runs(plan.Kubelet, "maxPods: 50")

		h.setDoc(pods(50) + "NUM_NODES: 7\n") // no unit reads that
		h.restsIn(3, policy.Settled)
		h.did()

		h.setDoc(pods(50) + "KUBE_PROXY_DISABLE: true\n")
		h.restsIn(4, policy.Settled)
		h.did("stop kube-proxy")
	})
}

func TestABadChangeIsRolledBackAndHeld(t *testing.T) {
	inWorld(t, func(w *world) {
		h := w.node().startDaemon()
		good := h.read(plan.KubeletConfig)
		h.setDoc(killsKubelet)
		h.enters(2, policy.Verifying)
		view := h.restsIn(1, policy.Held)
		w.contains(view.LastError, "the document was rolled back: kubelet.service keeps crashing")
		w.equal("the agent's state", view.State, status.Ready)
		h.runs(plan.Kubelet, good)
		h.did("restart kubelet", "restart kubelet")

		h.stopDaemon()
		h.boot(outcome.Held, "until the document changes")
		h.startDaemon()
		time.Sleep(2 * time.Minute)
		h.did()

		h.setDoc("")
		w.equal("the last error", h.restsIn(1, policy.Settled).LastError, "")
		h.setDoc(killsKubelet) // it has changed since, so it is tried again
		h.enters(3, policy.Verifying)
		h.restsIn(1, policy.Held)
		h.setDoc(pods(50))
		h.restsIn(4, policy.Settled)
	})
}

func TestANodeThatLosesItsMasterGoesBackEarly(t *testing.T) {
	inWorld(t, func(w *world) {
		h := w.node()
		h.setDoc("KUBERNETES_MASTER_NAME: " + fakehost.Nowhere + "\n")
		began := time.Now()
		h.boot(outcome.Held, fakehost.Nowhere)
		if took := time.Since(began); took < 15*time.Second || took > 25*time.Second {
			w.Errorf("it was back after %s", took)
		}
		h.did("restart kubelet", "restart kubelet", "restart kube-proxy") // that was not touched on trial
	})
}

func TestAnOutageIsNoReasonToRollBack(t *testing.T) {
	inWorld(t, func(w *world) {
		h := w.node().startDaemon()
		w.setDown(true)
		h.setDoc(pods(50))
		h.enters(2, policy.Starting)
		w.setDown(false)
		h.restsIn(2, policy.Settled)
		h.did("restart kubelet")
	})
}

func TestAVerdictOutlastsTheTimeout(t *testing.T) {
	inWorld(t, func(w *world) {
		h := w.node()
		h.setDoc(killsKubelet)
		ctx, cancel := context.WithTimeout(w.Context(), time.Second)
		defer cancel()
		h.ends("boot", h.agent().Boot(ctx), outcome.Held)
		h.is(1, policy.Held)
	})
}

// cutOnTrial cuts the power in the middle of a change's trial.
func (h *host) cutOnTrial(lines string) {
	h.Helper()
	h.startDaemon().setDoc(lines)
	h.enters(2, policy.Verifying)
	h.stopDaemon()
	h.machine.Reboot()
	h.is(2, policy.Verifying)
}

func TestATrialGoesOnAfterAPowerCut(t *testing.T) {
	for name, c := range map[string]struct {
		first, then string
		generation  int
		phase       policy.Phase
	}{
		"good":            {pods(50), pods(50), 2, policy.Settled},
		"bad":             {killsKubelet, killsKubelet, 1, policy.Held},
		"bad, then good":  {killsKubelet, pods(50), 3, policy.Settled},
		"bad, then worse": {killsKubelet, killsKubelet + pods(50), 1, policy.Held},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				h := w.node()
				h.cutOnTrial(c.first)
				h.setDoc(c.then)
				h.agent().Boot(w.Context())
				h.restsIn(c.generation, c.phase)
			})
		})
	}
}

func TestAResumedTrialWaitsForTheNetwork(t *testing.T) {
	inWorld(t, func(w *world) {
		h := w.node()
		h.cutOnTrial(pods(50))
		w.setDown(true)
		h.startDaemon()
		time.Sleep(time.Minute)
		w.setDown(false)
		h.restsIn(2, policy.Settled)
	})
}

func TestARollbackThatFailsIsTriedAgain(t *testing.T) {
	inWorld(t, func(w *world) {
		h := w.node().startDaemon()
		h.setDoc(killsKubelet)
		h.enters(2, policy.Verifying)
		obstacle := string(h.root) + plan.KubeletConfig
		w.must(errors.Join(os.Remove(obstacle), os.Mkdir(obstacle, 0o755)))
		h.write(plan.BinDir+"/kubelet", version+" "+fakehost.Fatal) // it must go on crashing without its file
		h.enters(2, policy.RollingBack)
		w.until("the failure is told",
			func() bool { return strings.Contains(h.status().LastError, "cannot be rolled back yet") })
		if strings.Contains(h.logged(), "nothing was changed") {
			w.Error("a host that is on a bad generation is said to be unchanged")
		}

		h.installKubernetes(version)
		w.must(os.Remove(obstacle))
		h.restsIn(1, policy.Held)
	})
}

func TestRollbackByHand(t *testing.T) {
	inWorld(t, func(w *world) {
		h := w.node()
		_, o := h.agent().Rollback(w.Context())
		h.ends("rollback", o, outcome.Failed, "no good one before it")
		for _, n := range []int{20, 30} {
			h.setDoc(pods(n))
			h.boot(outcome.Done)
		}
		h.startDaemon()
		h.rollback(2)
		h.runs(plan.Kubelet, "maxPods: 20")
		h.rollback(1)
		w.contains(h.restsIn(1, policy.Held).Held, "by hand")
		h.machine.Events()
		h.boot(outcome.Done)
		time.Sleep(time.Minute)
		h.did()
	})
}

func TestOldGenerationsGoButNotTheLastGoodOne(t *testing.T) {
	inWorld(t, func(w *world) {
		h := w.node()
		for n := range 6 {
			h.setDoc(killsKubelet + pods(20+n))
			h.boot(outcome.Held)
		}
		kept, err := h.root.List(state.GenerationsDir, "*")
		w.must(err)
		w.equal("the generations", strings.ReplaceAll(strings.Join(kept, " "), state.GenerationsDir+"/", ""),
			"1.json 4.json 5.json 6.json 7.json")
	})
}

func TestAChangeWaitsForItsShareOfTheSpread(t *testing.T) {
	inWorld(t, func(w *world) {
		h := w.node().startDaemon()
		old := h.read(plan.KubeletConfig)
		h.setDoc(spread + pods(50))
		h.enters(1, policy.Waiting)
		due := h.status().ChangeDue

		h.write(plan.KubeletConfig, "edited")
		w.until("the repair", func() bool { return h.read(plan.KubeletConfig) == old })
		w.equal("when it is due", h.restsIn(1, policy.Waiting).ChangeDue, due)
		time.Sleep(due.Sub(w.Now()) - time.Second)
		h.is(1, policy.Waiting)
		time.Sleep(2 * time.Second)
		h.is(2, policy.Verifying)
		h.restsIn(2, policy.Settled)

		h.setDoc(spread + pods(60))
		h.enters(2, policy.Waiting)
		h.boot(outcome.Done) // a person does not wait
		h.restsIn(3, policy.Settled)
	})
}

func TestARefusedChangeGoesAheadOnceItMay(t *testing.T) {
	inWorld(t, func(w *world) {
		h := w.launch("node", w.nodeDoc)
		h.installKubernetes("v1.33.4")
		h.booted().startDaemon()
		h.installKubernetes(version)
		w.contains(h.restsIn(1, policy.Refused).LastError, "kubectl drain node")
		h.did()

		w.WithData(func(d *fakehost.Data, _ []fakehost.Key) { d.Drain("node") })
		w.equal("the last error", h.restsIn(2, policy.Settled).LastError, "")
		h.runs(plan.Kubelet, version+" of kubelet")
	})
}

func TestAFailedScriptLeavesTheNode(t *testing.T) {
	inWorld(t, func(w *world) {
		h := w.launch("node", w.nodeDoc+"K8S_USER_STARTUP_SCRIPT: '#!/bin/"+fakehost.Fatal+"'\n")
		h.boot(outcome.ScriptFailed, "the node runs on")
		h.machine.Events()
		h.startDaemon()
		time.Sleep(2 * time.Minute)
		w.equal("the agent's state", h.restsIn(1, policy.Settled).State, status.Failed)
		h.did()
	})
}

func TestANewKubeletNeedNotMakeKeys(t *testing.T) {
	const suites = "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256"
	for lines, want := range map[string]bool{
		"": true, "KUBELET_CONFIG: {tlsCipherSuites: [" + suites + "]}\n": false,
		"KUBELET_ARGS: --tls-cipher-suites=" + suites + "\n": false,
	} {
		t.Run(lines, func(t *testing.T) {
			inWorld(t, func(w *world) {
				h := w.launch("node", w.nodeDoc+lines)
				h.write(plan.KubeletOwnKey, "left by a power cut")
				h.booted()
				_, err := pki.ParsePair([]byte(h.read(plan.KubeletOwnCert)), []byte(h.read(plan.KubeletOwnKey)))
				w.equal("whether it has a pair", err == nil, want)
			})
		})
	}
}
