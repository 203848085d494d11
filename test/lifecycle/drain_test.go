package lifecycle_test

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"nodeagent/internal/api"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/plan"
	"nodeagent/internal/policy"
	"nodeagent/test/fakeapi"
	"nodeagent/test/fakehost"
)

const nextVersion = "v1.35.0"

var spot = cloud.Interruption{Text: "spot interruption", Ends: true}

func (h *host) holds(want ...string) time.Duration {
	h.Helper()
	return h.until("the Node's holds", func() bool { return len(h.ownNode().Holds) == len(want) })
}

func (h *host) cordon() {
	h.WithData(func(d *fakehost.Data, _ []fakehost.Key) { d.Cordon(h.machine.Name) })
}

func (h *host) deleteNode() (served bool) {
	return h.WithData(func(d *fakehost.Data, _ []fakehost.Key) { d.DeleteNode(h.machine.Name) })
}

func TestNodesWaitForTheirMastersAndDrainOneByOne(t *testing.T) {
	inWorld(t, func(w *world) {
		master := w.launch("master", w.masterDoc+draining).startDaemon()
		p := w.pool(3, draining) // with no limit
		p[1].cordon()
		for _, h := range p {
			h.installKubernetes(nextVersion)
		}
		w.shows("the masters must have Kubernetes 1.35 first")
		time.Sleep(10 * time.Minute)
		w.equal("the nodes that have not waited", p.touched(), "[]")

		master.installKubernetes(nextVersion)
		for range 600 {
			time.Sleep(time.Second)
			w.must(p.keptLimit())
		}
		w.converges()
		for i, h := range p {
			h.did("evict", "restart kubelet", "restart kube-proxy")
			w.equal("the holds and the cordon", []any{h.ownNode().Holds, h.ownNode().Cordoned}, []any{"[]", i == 1})
		}
		w.equal("the master's holds", master.ownNode().Holds, "[]")
	})
}

func TestABudgetThatBlocksHaltsTheRollout(t *testing.T) {
	inWorld(t, func(w *world) {
		p := w.pool(2, staged+draining)
		w.With(func(api *fakehost.API) { api.Version = nextVersion })
		p[0].machine.SetBudget(true)
		for _, h := range p {
			h.installKubernetes(nextVersion)
		}
		p[0].holds(policy.ForUpgrade)
		w.shows("halted", "n1: ", "keeps the pod default/web")
		time.Sleep(10 * time.Minute)
		w.equal("the holds, and who is touched", []any{p[0].ownNode().Holds, p.touched()}, "[[] []]")

		w.control(api.Controls.Retry)
		p[0].holds(policy.ForUpgrade)
		p[0].powerOff()
		p[0].machine.SetBudget(false)
		p[0].powerOn()
		w.converges()
		w.equal("the holds after a power cut", p[0].ownNode().Holds, "[]")
	})
}

func TestADrainEvictsOnlyWhatItMustAndLeavesAnotherCordon(t *testing.T) {
	inWorld(t, func(w *world) {
		h := w.pool(1, draining)[0]
		before := map[types.UID]bool{}
		for _, pod := range fakeapi.List[*corev1.Pod](w.Store(), "") {
			before[pod.UID] = true
		}
		h.machine.Announce(spot)
		time.Sleep(time.Minute)
		var left []string
		for _, pod := range fakeapi.List[*corev1.Pod](w.Store(), "") {
			left = append(left, fmt.Sprint(pod.Name, ":", before[pod.UID]))
		}
		w.equal("the pods, and whether each is the old one", left, "[logger-n1:true operator-n1:false report-n1:true]")

		w.WithData(func(d *fakehost.Data, _ []fakehost.Key) {
			d.EditNode("kubectl", "n1", func(n *corev1.Node) { n.Spec.Unschedulable = false })
			d.Cordon("n1")
		})
		h.machine.Announce()
		h.holds()
		w.equal("whether the administrator's cordon stays", h.ownNode().Spec.Unschedulable, true)
	})
}

func TestANoticeWaitsForNothing(t *testing.T) {
	for name, before := range map[string]func(*host){
		"a pause": func(h *host) { h.must(h.agent().Pause(h.Context())) },
		"a trial": func(h *host) {
			h.setDoc(killsKubelet)
			h.enters(2, policy.Verifying)
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				h := w.pool(1, draining)[0]
				before(h)
				h.machine.Announce(spot)
				w.equal("whether it is cordoned at once", h.holds(policy.ForInterruption) <= time.Second, true)
				time.Sleep(5 * time.Minute)
				w.contains(h.status().Text(w.Now()), "spot")
				w.shows("interruptions: n1 (spot")
				h.machine.Announce()
				h.holds()
			})
		})
	}
}

func TestWhatEachKindOfNoticeDoes(t *testing.T) {
	inWorld(t, func(w *world) {
		h := w.pool(1, draining)[0]
		planned := cloud.Interruption{Text: "scheduled maintenance", Ends: true, Planned: true}
		planned.At = w.Now().Add(10 * time.Minute)
		h.machine.Announce(planned, cloud.Interruption{Text: "rebalance recommendation"})
		time.Sleep(8 * time.Minute)
		w.shows("rebalance", "scheduled")
		h.did()
		time.Sleep(90 * time.Second)
		h.did("evict")

		h.powerOff()
		h.machine.Announce()
		h.powerOn()
		h.holds()
		w.converges()

		h.machine.Events()
		h.machine.SetBudget(true)
		h.machine.Announce(cloud.Interruption{Text: "its group terminates it", Ends: true, Awaited: true})
		time.Sleep(55 * time.Second)
		h.did()
		time.Sleep(10 * time.Second)
		h.did("complete the hook nodeagent")
	})
}

func TestAVMInAWarmPoolDoesNotRegister(t *testing.T) {
	inWorld(t, func(w *world) {
		h := w.launch("node", w.nodeDoc+draining)
		h.machine.Announce(cloud.Interruption{Text: "the warm pool", Ends: true})
		h.startDaemon()
		time.Sleep(time.Hour)
		w.equal("its kubelet", h.machine.Inputs(plan.Kubelet), "")
		h.machine.Announce()
		h.restsIn(1, policy.Settled)
	})
}
