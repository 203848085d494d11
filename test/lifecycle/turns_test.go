package lifecycle_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"

	"nodeagent/internal/api"
	"nodeagent/internal/plan"
	"nodeagent/internal/policy"
	"nodeagent/test/fakeapi"
	"nodeagent/test/fakehost"
)

func TestEventsThatCannotBeMadeHoldNoRolloutUp(t *testing.T) {
	inWorld(t, func(w *world) {
		p := w.pool(2, staged)
		w.With(func(api *fakehost.API) { api.NoEvents = true })
		for _, n := range []int{50, 60} {
			p.setDoc(pods(n))
			w.converges()
			p[1].runs(plan.Kubelet, fmt.Sprint("maxPods: ", n))
		}
	})
}

func TestAnOldRetryDoesNotRepeatAForcedChange(t *testing.T) {
	inWorld(t, func(w *world) {
		h := w.master().startDaemon()
		w.control(api.Controls.Retry)
		h.setDoc(killsServer + "FORCE_CHANGE: monday\n")
		h.restsIn(1, policy.Held)
		time.Sleep(10 * time.Minute)
		const again = "trying again what has failed here"
		w.equal("whether it is tried again unasked", strings.Contains(h.logged(), again), false)
		w.control(api.Controls.Retry)
		time.Sleep(time.Minute)
		w.contains(h.logged(), again)
	})
}

func TestAPauseStopsMastersThatWaitForTheirTurns(t *testing.T) {
	inWorld(t, func(w *world) {
		masters := w.queuedTrio()
		w.control(api.Controls.Pause)
		time.Sleep(10 * time.Minute)
		w.equal("those that still wait", len(masters.in(policy.Queued)), 2)
		w.control(api.Controls.Resume)
		time.Sleep(10 * time.Minute)
		masters.settleOn(2)
		w.tookTurns()
	}, members...)
}

func TestMastersGrantSlotsWithoutChangingForTheFirstStagedNode(t *testing.T) {
	inWorld(t, func(w *world) {
		masters := w.trio()
		w.contains(fmt.Sprint(fakeapi.List[*rbacv1.ClusterRoleBinding](w.Store(), "")), "nodeagent:give-turns")
		w.launch("node", w.nodeDoc+staged).startDaemon()
		time.Sleep(10 * time.Minute)
		masters.settleOn(1)
	}, members...)
}
