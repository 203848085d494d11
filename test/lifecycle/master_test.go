package lifecycle_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"nodeagent/internal/etcd"
	"nodeagent/internal/node/outcome"
	"nodeagent/internal/plan"
	"nodeagent/internal/policy"
	"nodeagent/test/fakeapi"
	"nodeagent/test/fakehost"
)

const (
	timeout    = "KUBE_APISERVER_REQUEST_TIMEOUT_SEC: 70\n"
	serverCert = plan.PKIDir + "/apiserver.crt"
	// renewal is past two thirds of a certificate's year.
	renewal = 250 * 24 * time.Hour
)

var members = []string{"m1.test", "m2.test", "m3.test"}

func TestAMasterStartsInOrder(t *testing.T) {
	inWorld(t, func(w *world) {
		h := w.launch("master", w.masterDoc)
		h.boot(outcome.Done)
		h.did("start etcd", "start kube-apiserver", "start containerd",
			"start kube-controller-manager", "start kube-scheduler", "start nodeagent-controller",
			"start kubelet", "start kube-proxy")
		w.contains(fmt.Sprint(fakeapi.List[*corev1.Secret](w.Store(), "kube-system")), "bootstrap-token-")
	})
}

func TestAMastersTrialAndRollback(t *testing.T) {
	inWorld(t, func(w *world) {
		h := w.master().startDaemon()
		h.setDoc(timeout)
		h.enters(2, policy.Verifying)
		h.restsIn(2, policy.Settled)
		h.did("restart kube-apiserver")

		h.setDoc(timeout + killsServer)
		w.contains(h.restsIn(2, policy.Held).Held, "kube-apiserver.service keeps crashing")
		h.did("restart kube-apiserver", "restart kube-apiserver")
		h.runs(plan.APIServer, "--request-timeout=70s")
	})
}

func TestAnotherEtcdIsBackedUpFirst(t *testing.T) {
	inWorld(t, func(w *world) {
		h := w.master()
		h.write("/usr/bin/etcd", "v2 of bin/etcd") // it is as long as the first
		w.contains(h.plan(), "back up etcd to /var/backups/etcd", "restart etcd.service")
		h.machine.FailBackups(errors.New("the disk is full"))
		h.boot(outcome.Failed, "cannot be backed up first: the disk is full")
		h.did()

		h.machine.FailBackups(nil)
		h.boot(outcome.Done)
		h.did("back up etcd", "restart etcd")
		h.is(2, policy.Settled)
	})
}

func TestARenewalIsNoChange(t *testing.T) {
	inWorld(t, func(w *world) {
		h := w.launch("master", w.masterDoc+spread).booted()
		h.setDoc(timeout)
		h.boot(outcome.Done)
		h.startDaemon()
		for range 2 {
			old := h.read(serverCert)
			w.Advance(renewal)
			if took := w.until("the renewal", func() bool { return h.read(serverCert) != old }); took > 10*time.Second {
				w.Errorf("it waited for %s", took)
			}
			h.restsIn(2, policy.Settled)
			h.runs(plan.APIServer, h.read(serverCert))
		}
		// The certificates that generation 1 was stored with have expired.
		renewed := h.read(serverCert)
		h.rollback(1)
		h.runs(plan.APIServer, renewed)
	})
}

func TestAPlanThatIsHeldIsStillRenewed(t *testing.T) {
	inWorld(t, func(w *world) {
		h := w.master()
		h.writtenByOlderAgent()
		h.boot(outcome.Done)
		h.rollback(1)
		old := h.read(serverCert)
		h.startDaemon()
		w.Advance(renewal)
		w.until("the renewal", func() bool { return h.read(serverCert) != old })
		h.restsIn(1, policy.Held)
		h.runs(plan.APIServer, h.read(serverCert))
		h.runs(plan.Kubelet, olderLine)
	})
}

// trio is three masters with their daemons.
type trio []*host

func (w *world) trio() (masters trio) {
	for _, name := range members {
		masters = append(masters, w.launch(strings.TrimSuffix(name, ".test"), w.masterDoc).startDaemon())
	}
	masters.settleOn(1)
	time.Sleep(30 * time.Second)
	for _, h := range masters {
		h.machine.Events()
	}
	w.With(func(api *fakehost.API) { api.MostAway = 0 })
	return masters
}

func (masters trio) settleOn(generation int) {
	for _, h := range masters {
		h.Helper()
		h.restsIn(generation, policy.Settled)
	}
}

// in returns those that are in a phase.
func (masters trio) in(phase policy.Phase) trio {
	return slices.DeleteFunc(slices.Clone(masters), func(h *host) bool { return h.status().Change != phase })
}

// tookTurns checks that one at a time was away, and that the last has given the turn up.
func (w *world) tookTurns() {
	w.Helper()
	w.With(func(api *fakehost.API) {
		w.Helper()
		w.equal("the most masters away together", api.MostAway, 1)
	})
	lock := fakeapi.Get[*corev1.ConfigMap](w.Store(), "kube-system", policy.LockName)
	w.equal("who holds the lock", lock.Data["holder"], "")
}

// queuedTrio returns three masters, of which one is trying a change and two wait for it.
func (w *world) queuedTrio() trio {
	masters := w.trio()
	for _, h := range masters {
		h.setDoc(timeout)
	}
	w.until("two wait for one", func() bool {
		return len(masters.in(policy.Verifying)) == 1 && len(masters.in(policy.Queued)) == 2
	})
	return masters
}

func TestMastersTakeTurns(t *testing.T) {
	inWorld(t, func(w *world) {
		masters := w.queuedTrio()
		masters.settleOn(2)
		w.tookTurns()

		var old []string
		for _, h := range masters {
			old = append(old, h.read(serverCert))
		}
		w.Advance(renewal)
		for i, h := range masters {
			w.until("the renewal", func() bool { return h.read(serverCert) != old[i] })
		}
		masters.settleOn(2)
		w.tookTurns()
	}, members...)
}

func TestAChangeThatFailsOnOneMasterHaltsTheOthers(t *testing.T) {
	for name, c := range map[string]struct{ breaks, mends func(*host) }{
		"a document": {func(h *host) { h.setDoc(killsServer) }, func(h *host) { h.setDoc(timeout) }},
		"a program": {
			func(h *host) { h.write(plan.BinDir+"/kube-scheduler", version+" "+fakehost.Fatal) },
			func(h *host) { h.write(plan.BinDir+"/kube-scheduler", version+" mended") },
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				masters := w.trio()
				for _, h := range masters {
					c.breaks(h)
				}
				w.until("two are halted", func() bool { return len(masters.in(policy.Refused)) == 2 })
				failed := masters.in(policy.Held)[0]
				time.Sleep(time.Minute)
				for _, h := range masters.in(policy.Refused) {
					_, o := h.agent().Plan(w.Context())
					h.ends("plan", o, outcome.Halted, "since it failed on "+failed.machine.Name)
					w.equal("the last error", h.status().LastError, o.Err)
					h.did()
				}

				for _, h := range masters {
					c.mends(h)
				}
				w.until("all have settled", func() bool { return len(masters.in(policy.Settled)) == 3 })
			}, members...)
		})
	}
}

func TestAnInterruptedTrialKeepsTheTurn(t *testing.T) {
	inWorld(t, func(w *world) {
		masters := w.trio()
		first := masters[0]
		first.setDoc(timeout)
		first.enters(2, policy.Verifying)
		first.stopDaemon()
		masters[1].setDoc(timeout)
		time.Sleep(time.Minute)
		masters[1].is(1, policy.Queued)

		first.startDaemon()
		masters[:2].settleOn(2)
		w.tookTurns()
	}, members...)
}

func TestAMasterWhoseServerIsStoppedIsRepairedBeforeItsTurn(t *testing.T) {
	inWorld(t, func(w *world) {
		h := w.trio()[0]
		h.stopDaemon()
		h.machine.StopUnit(plan.APIServer)
		h.setDoc(timeout)
		h.boot(outcome.Done)
		h.did("start kube-apiserver", "restart kube-apiserver")
	}, members...)
}

// powerOff cuts the power of all, with their daemons.
func (masters trio) powerOff() {
	for _, h := range masters {
		h.powerOff()
	}
}

func TestAMasterWithoutAQuorumTakesNoTurn(t *testing.T) {
	inWorld(t, func(w *world) {
		masters := w.trio()
		masters.powerOff()
		first := masters[0]
		for _, h := range masters {
			h.setDoc(killsServer)
		}
		first.powerOn()
		w.until("the refusal",
			func() bool { return strings.Contains(first.status().LastError, "cannot take the masters' lock") })
		w.contains(first.status().LastError, "FORCE_CHANGE")
		w.equal("the generation", first.status().Generation, 1)

		masters[1].powerOn()
		masters[2].powerOn()
		w.until("one has tried it", func() bool {
			return len(masters.in(policy.Held)) == 1 && len(masters.in(policy.Refused)) == 2
		})
	}, members...)
}

func TestAForcedChangeActsOnce(t *testing.T) {
	inWorld(t, func(w *world) {
		masters := w.trio()
		masters[1:].powerOff()
		h := masters[0]
		const force = "FORCE_CHANGE: monday\n"
		h.setDoc(timeout + force)
		h.enters(2, policy.Starting)
		h.runs(plan.APIServer, "--request-timeout=70s")

		h.setDoc(pods(50) + force)
		h.enters(2, policy.Refused)
		h.stopDaemon()
		a := h.forcedAgent()
		h.ends("boot --force", a.Boot(w.Context()), outcome.TimedOut)
		h.runs(plan.Kubelet, "maxPods: 50")
	}, members...)
}

func TestExpiredCertificatesNeedNoTurn(t *testing.T) {
	inWorld(t, func(w *world) {
		masters := w.trio()
		masters.powerOff()
		w.Advance(2 * renewal)
		for _, h := range masters {
			h.powerOn()
		}
		masters.settleOn(1)
	}, members...)
}

func TestMastersWhoseDocumentsDifferAreHaltedToo(t *testing.T) {
	inWorld(t, func(w *world) {
		masters := w.trio()
		masters[1].doc += pods(50)
		masters[1].setDoc("")
		masters[1].restsIn(2, policy.Settled)
		masters[0].setDoc(killsServer)
		masters[0].restsIn(1, policy.Held)
		masters[1].setDoc(killsServer)
		w.contains(masters[1].restsIn(2, policy.Refused).LastError, "since it failed on m1")
	}, members...)
}

func TestMastersDefragmentOneAtATime(t *testing.T) {
	inWorld(t, func(w *world) {
		masters := w.trio()
		w.With(func(api *fakehost.API) { api.Etcd = etcd.Status{Size: 7 << 29, InUse: 1 << 29, Quota: 4 << 30} })
		w.contains(masters[0].status().Text(w.Now()), "etcd is near its quota")
		var all sync.WaitGroup
		for _, h := range masters {
			all.Go(func() {
				if _, err := h.agent().Defragment(w.Context()); err != nil {
					w.Error(err)
				}
			})
		}
		all.Wait()
		for _, h := range masters {
			h.did("defragment")
		}
		w.tookTurns()

		masters[2].powerOff()
		_, err := masters[0].agent().Defragment(w.Context())
		w.contains(fmt.Sprint(err), "while one is away")
		masters[0].did()
	}, members...)
}
