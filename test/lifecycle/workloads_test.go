package lifecycle_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"nodeagent/internal/api"
	"nodeagent/internal/node/outcome"
	"nodeagent/internal/plan"
	"nodeagent/internal/policy"
	"nodeagent/test/fakeapi"
	"nodeagent/test/fakehost"
)

const (
	soaking = "ROLLOUT_MAX_UNAVAILABLE: 1\nROLLOUT_SOAK: 2m\n" +
		"HEALTH_CHECK_URLS: http://localhost:30080/?token=hunter2,http://" + fakehost.Nowhere + "/\n"
	wrongResolver = "KUBELET_CONFIG: {clusterDNS: [" + fakehost.WrongResolver + "]}\n"
	tightDisk     = "EVICTION_HARD: nodefs.available<" + fakehost.TightDisk + "\n"
)

// probedPool returns three nodes whose master runs probe pods for them. Each has a pod called app-NODE.
func (w *world) probedPool(lines string) (p pool) {
	w.launch("master", w.masterDoc).startDaemon()
	for i := range 3 {
		p = append(p, w.launch(fmt.Sprint("n", i+1), w.nodeDoc+lines).startDaemon())
	}
	time.Sleep(time.Minute)
	w.converges()
	p.touched()
	for _, h := range p {
		w.edit(func(d *fakehost.Data) { d.AddPod(h.machine.Name, "app-"+h.machine.Name) })
	}
	return p
}

func (w *world) edit(do func(*fakehost.Data)) {
	w.WithData(func(d *fakehost.Data, _ []fakehost.Key) { do(d) })
}

func (w *world) setDNSDown(down bool) { w.With(func(api *fakehost.API) { api.DNSDown = down }) }

// leavesNoProbes checks that every object of the checks has been removed.
func (w *world) leavesNoProbes() {
	w.Helper()
	time.Sleep(2 * time.Minute)
	s := w.Store()
	w.equal("the objects that are left", len(fakeapi.List[*corev1.Pod](s, api.ProbeNamespace))+
		len(fakeapi.List[*corev1.Service](s, api.ProbeNamespace))+
		len(fakeapi.List[*corev1.Secret](s, api.ProbeNamespace))+
		len(fakeapi.List[*appsv1.Deployment](s, api.ProbeNamespace)), 0)
	for _, n := range fakeapi.List[*corev1.Node](s, "") {
		w.equal("the request of "+n.Name,
			n.Annotations[api.ProbeRequestAnnotation]+n.Annotations[api.ProbeStatusAnnotation], "")
	}
}

func (p pool) neverRolledBack() {
	for _, h := range p {
		h.Helper()
		h.equal("whether "+h.machine.Name+" rolled back", slices.Contains(h.reasons(), "RolledBack"), false)
	}
}

func TestAChangeThatHarmsWorkloadsCostsOneNode(t *testing.T) {
	for check, lines := range map[string]string{
		"conditions failed: the Node's condition DiskPressure": tightDisk,
		"capacity failed: the Node's allocatable pods":         pods(1),
		"dns failed: a new pod cannot resolve":                 wrongResolver,
		"service failed: a new pod cannot reach":               "KUBE_PROXY_DISABLE: true\n",
		"pod-network failed: a new pod cannot reach a pod on":  "SYSCTLS: {" + fakehost.DropsPackets + ": 1}\n",
		"pull failed: cannot pull registry.test/web: 401": "REGISTRIES: {registry.test: {username: a, password: " +
			fakehost.WrongPassword + "}}\n",
		"urls failed: http://localhost:30080/: ": "KUBE_PROXY_CONFIG: {nodePortAddresses: [" +
			fakehost.ClosedPort + "]}\n",
	} {
		t.Run(strings.Fields(check)[0], func(t *testing.T) {
			inWorld(t, func(w *world) {
				p := w.probedPool(soaking)
				p.setDoc(lines)
				w.shows("halted", "n1: the document was rolled back: the check "+check)
				w.equal("whether it tells a secret", strings.Contains(w.Summary().Text(), "hunter2"), false)
				w.leavesNoProbes()
				w.equal("the nodes that are touched", p.touched(), "[n1]")
				p.setDoc("")
				w.converges()
			})
		})
	}
}

func TestAChangeThatRestartsNothingIsVerified(t *testing.T) {
	inWorld(t, func(w *world) {
		h := w.node()
		h.setDoc("REGISTRIES: {registry.test: {mirrors: [https://mirror.test]}}\n")
		h.boot(outcome.Done)
		h.machine.Events()
		h.setDoc("REGISTRIES: {registry.test: {mirrors: [https://" + fakehost.Nowhere + "]}}\n")
		h.boot(outcome.Held, "the check pull failed")
		h.did()
	})
}

func TestAPodThatCrashesDuringTheSoakHaltsThePool(t *testing.T) {
	inWorld(t, func(w *world) {
		p := w.probedPool(soaking)
		p.setDoc(pods(50))
		p[0].enters(2, policy.Settled)
		time.Sleep(80 * time.Second)
		p[0].kill()
		p[0].startDaemon()
		w.edit(func(d *fakehost.Data) { d.CrashPod("app-n1"); d.CrashPod("app-n1") })
		w.shows("halted", "the check pods failed: the pod default/app-n1 has restarted 2 times")
		w.equal("the nodes that are touched", p.touched(), "[n1]")
	})
}

func TestAFailureAfterTheSlotStillHaltsThePool(t *testing.T) {
	inWorld(t, func(w *world) {
		p := w.probedPool("ROLLOUT_MAX_UNAVAILABLE: 1\nROLLOUT_SOAK: 0s\n")
		p.setDoc(tightDisk)
		time.Sleep(10 * time.Minute)
		w.shows("halted", "the check conditions failed")
		p[0].did("restart kubelet", "restart kubelet")
	})
}

func TestDisturbancesDoNotHaltAGoodChange(t *testing.T) {
	inWorld(t, func(w *world) {
		p := w.probedPool(soaking + pods(5))
		w.edit(func(d *fakehost.Data) { d.CrashPod("app-n2"); d.AddPod("n1", "filler") })
		p.setDoc("NODE_LABELS: a=b\n")
		p[1].enters(2, policy.Settled)
		w.edit(func(d *fakehost.Data) { d.CrashPod("app-n2"); d.CrashPod("app-n2"); d.Drain("n2") })
		time.Sleep(time.Minute)
		w.equal("the nodes that are touched while the second soaks in place of the full one", p.touched(), "[n1 n2]")
		w.converges()
		p.neverRolledBack()
		w.leavesNoProbes()
	})
}

func TestARolloutWaitsWhileDNSIsDown(t *testing.T) {
	for lines, outcome := range map[string]string{pods(50): "converged", wrongResolver: "the check dns failed"} {
		t.Run(outcome, func(t *testing.T) {
			inWorld(t, func(w *world) {
				p := w.probedPool(soaking)
				w.setDNSDown(true)
				p.setDoc(lines)
				time.Sleep(15 * time.Minute)
				// A further edit must not let the first one through.
				p.setDoc(lines + "DRAIN_TIMEOUT: 3m\n")
				time.Sleep(5 * time.Minute)
				w.shows("on n1, the check dns is inconclusive: the Service kube-system/kube-dns has no ready pod")
				w.equal("whether a watch ends", w.Summary().Stuck(), false)
				w.equal("the nodes that are touched", p.touched(), "[n1]")
				p.neverRolledBack()

				w.setDNSDown(false)
				if lines == wrongResolver {
					w.shows("halted", outcome)
					p[0].restsIn(1, policy.Held)
				} else {
					w.converges()
					p.neverRolledBack()
				}
			})
		})
	}
}

func TestAWaiverLetsOneChangeShrinkANode(t *testing.T) {
	inWorld(t, func(w *world) {
		p := w.probedPool(soaking)
		const waiver = "HEALTH_CHECK_WAIVER: march:capacity\n"
		p.setDoc(pods(10))
		w.shows("halted", "the check capacity failed", "HEALTH_CHECK_WAIVER")
		p.setDoc(pods(10) + waiver + wrongResolver)
		w.shows("halted", "the check dns failed")
		p.setDoc(pods(10) + waiver)
		w.converges()
		p[2].runs(plan.Kubelet, "maxPods: 10")
		p.setDoc(pods(2) + waiver)
		w.shows("halted", "the check capacity failed")
	})
}

func TestNodesWithoutRolloutsEachRollBack(t *testing.T) {
	inWorld(t, func(w *world) {
		p := w.probedPool("")
		p.setDoc(wrongResolver)
		for _, h := range p {
			w.contains(h.restsIn(1, policy.Held).Held, "the check dns failed")
		}
	})
}

func TestAnInconclusiveChangeHasNotConvergedWithoutARolloutEither(t *testing.T) {
	inWorld(t, func(w *world) {
		p := w.probedPool("")
		w.setDNSDown(true)
		p[0].setDoc(pods(50))
		w.contains(p[0].restsIn(2, policy.Settled).Inconclusive, "the check dns is inconclusive")
		w.shows("n1: the check dns is inconclusive")
		w.equal("whether it has converged", w.Summary().Converged, false)
		w.setDNSDown(false)
		w.converges()
	})
}

func TestANodeChecksWhatItCanWithoutAController(t *testing.T) {
	inWorld(t, func(w *world) {
		h := w.launch("node", w.nodeDoc).startDaemon()
		h.restsIn(1, policy.Settled)
		h.setDoc(wrongResolver)
		h.restsIn(2, policy.Settled)
		h.setDoc(tightDisk)
		h.enters(3, policy.Settled)
		w.contains(h.restsIn(2, policy.Held).Held, "the check conditions failed")
	})
}

func TestAMasterChecksItsControlPlane(t *testing.T) {
	inWorld(t, func(w *world) {
		h := w.master()
		time.Sleep(time.Minute)
		for lines, check := range map[string]string{
			"CONTROLLER_MANAGER_ARGS: --controllers=*," + fakehost.NoReplicaSets + "\n": "controllers failed: " +
				"the controller manager does not act on a new ReplicaSet",
			"SCHEDULER_CONFIG: {profiles: [{schedulerName: " + fakehost.OtherScheduler + "}]}\n": "scheduler failed",
			"ENABLE_CLUSTER_DNS: false\n": "dns failed: the Service kube-system/kube-dns is gone",
		} {
			h.setDoc(lines)
			h.boot(outcome.Held, "the check "+check)
		}
		w.setDNSDown(true)
		h.setDoc(pods(50))
		h.boot(outcome.Done)
		w.leavesNoProbes()
	})
}

func TestAMasterWaitsForItsControllersBeforeAChange(t *testing.T) {
	inWorld(t, func(w *world) {
		h := w.master()
		time.Sleep(time.Minute)
		w.With(func(api *fakehost.API) { api.LeaseEnds = time.Now().Add(20 * time.Second) })
		h.setDoc("CONTROLLER_MANAGER_ARGS: --controllers=*," + fakehost.NoReplicaSets + "\n")
		h.boot(outcome.Held, "the check controllers failed")
	})
}
