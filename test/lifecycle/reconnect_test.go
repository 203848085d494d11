package lifecycle_test

import (
	"testing"
	"time"

	"nodeagent/internal/api"
	"nodeagent/internal/plan"
	"nodeagent/internal/policy"
	"nodeagent/test/fakehost"
)

const noProxy = "KUBE_PROXY_DISABLE: true\n"

// outage cuts the nodes off for a time. The host's kube-proxy then takes backOff to see new Services again.
func (h *host) outage(lasts, backOff time.Duration) {
	h.setDown(true)
	time.Sleep(lasts)
	h.machine.BackOff(backOff)
	h.setDown(false)
}

// beginChange edits the pool's document, and returns while the canary is verifying the change. The pool's setDoc sleeps
// until that may be over.
func (p pool) beginChange(lines string) {
	for _, h := range p {
		h.setDoc(lines)
	}
	p[0].enters(2, policy.Verifying)
}

func TestAChangeIsJudgedOnceKubeProxyHasReconnected(t *testing.T) {
	for name, c := range map[string]struct {
		lines  string
		before bool
		outage time.Duration
	}{
		"a good change, and an outage as it starts":    {pods(50), false, 2 * time.Second},
		"a harmful change, and an outage as it starts": {noProxy, false, 2 * time.Second},
		"a good change after an outage":                {pods(50), true, 20 * time.Second},
		"a harmful change after an outage":             {noProxy, true, 20 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				p := w.probedPool(soaking)
				if !c.before {
					p.beginChange(c.lines)
				}
				p[0].outage(c.outage, 50*time.Second)
				if c.before {
					p.setDoc(c.lines)
				}
				if c.lines == noProxy {
					w.shows("halted", "n1: the document was rolled back: the check service failed")
					w.equal("the nodes that are touched", p.touched(), "[n1]")
				} else {
					w.converges()
					p.neverRolledBack()
				}
			})
		})
	}
}

func TestASecondOutageDoesNotEraseHowTheNodeWasBefore(t *testing.T) {
	for _, second := range []time.Duration{5 * time.Second, 25 * time.Second} {
		t.Run(second.String(), func(t *testing.T) {
			inWorld(t, func(w *world) {
				p := w.probedPool(soaking)
				p[0].outage(20*time.Second, time.Minute)
				p.setDoc(tightDisk)
				time.Sleep(45 * time.Second)
				p[0].outage(second, 20*time.Second)
				w.shows("halted", "n1: the document was rolled back: the check conditions failed")
				w.equal("the nodes that are touched", p.touched(), "[n1]")
			})
		})
	}
}

func TestRepeatedOutagesDoNotExcuseAHarmfulChangeForEver(t *testing.T) {
	inWorld(t, func(w *world) {
		p := w.probedPool(soaking)
		p.setDoc(noProxy)
		p[0].enters(2, policy.Verifying)
		for range 12 {
			p[0].outage(5*time.Second, 0)
			time.Sleep(55 * time.Second)
		}
		w.contains(p[0].status().Held, "the check service failed")
	})
}

func TestAnOutageDoesNotRequireACheckThatWasAlreadyFailing(t *testing.T) {
	for _, outage := range []time.Duration{5 * time.Second, 25 * time.Second} {
		t.Run(outage.String(), func(t *testing.T) {
			inWorld(t, func(w *world) {
				p := w.probedPool("")
				p[0].machine.BackOff(time.Hour)
				p[0].setDoc(pods(50))
				w.until("the checks have begun", p[0].asksForAProbe)
				p[0].outage(outage, time.Hour)
				p[0].enters(2, policy.Verifying)
				w.converges()
				p.neverRolledBack()
			})
		})
	}
}

func TestAChangeThatStopsWaitingForAnOutageIsStillJudged(t *testing.T) {
	inWorld(t, func(w *world) {
		p := w.probedPool("")
		p[0].machine.BackOff(time.Hour)
		p[0].setDoc(tightDisk)
		w.until("the checks have begun", p[0].asksForAProbe)
		w.setDown(true)
		time.Sleep(5 * time.Minute)
		p[0].enters(2, policy.Verifying)
		p[0].outage(0, 0)
		w.contains(p[0].restsIn(1, policy.Held).Held, "the check conditions failed")
	})
}

func TestACanaryWhoseDaemonRestartsStillHoldsUpTheRollout(t *testing.T) {
	inWorld(t, func(w *world) {
		p := w.probedPool(soaking)
		p.beginChange(pods(50))
		p[0].enters(2, policy.Settled)
		time.Sleep(45 * time.Second)
		p[0].kill()
		w.edit(func(d *fakehost.Data) { d.FailReadiness("app-n1") })
		p[0].startDaemon()
		w.shows("halted", "n1: the document was rolled back: the check pods failed")
		w.equal("the nodes that are touched", p.touched(), "[n1]")
	})
}

func TestANewDaemonAllowsForAnOutageThatItsPredecessorSaw(t *testing.T) {
	inWorld(t, func(w *world) {
		p := w.probedPool(soaking)
		p.beginChange(pods(50))
		p[0].outage(2*time.Second, 65*time.Second)
		w.until("the change is inconclusive", func() bool { return p[0].status().Inconclusive != "" })
		p[0].kill()
		p[0].startDaemon()
		w.converges()
		p.neverRolledBack()
	})
}

func TestADaemonThatStartsInAnOutageAllowsForIt(t *testing.T) {
	inWorld(t, func(w *world) {
		p := w.probedPool(soaking)
		p[0].kill()
		w.setDown(true)
		p[0].startDaemon()
		p[0].outage(20*time.Second, 50*time.Second)
		p.setDoc(noProxy)
		w.shows("halted", "n1: the document was rolled back: the check service failed")
	})
}

func TestAForcedChangeDoesNotWaitForKubeProxyToReconnect(t *testing.T) {
	inWorld(t, func(w *world) {
		p := w.probedPool("")
		p[0].outage(20*time.Second, time.Hour)
		p[0].setDoc(pods(50) + "FORCE_CHANGE: now\n")
		time.Sleep(40 * time.Second)
		p[0].runs(plan.Kubelet, "maxPods: 50")
	})
}

func (h *host) asksForAProbe() bool { return h.ownNode().Annotations[api.ProbeRequestAnnotation] != "" }
