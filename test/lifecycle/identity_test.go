package lifecycle_test

import (
	"fmt"
	"regexp"
	"strconv"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"nodeagent/internal/kube/bootstrap"
	"nodeagent/internal/node/outcome"
	"nodeagent/internal/plan"
	"nodeagent/test/fakecloud"
	"nodeagent/test/fakehost"
)

const (
	byIdentity = "JOIN_METHOD: identity\nBOOTSTRAP_TOKEN: ''\nKUBE_PROXY_TOKEN: ''\n"
	verified   = "VERIFY_KUBELET_CERTS: true\n"
)

func identities(names ...string) string {
	lines := "NODE_IDENTITIES:\n"
	for _, name := range names {
		lines += "- {identity: " + name + "@orchard.iam.gserviceaccount.com, pool: " + name + "}\n"
	}
	return lines
}

func (w *world) admit(admit bool) {
	w.With(func(api *fakehost.API) {
		api.NotAdmitted = nil
		if !admit {
			api.NotAdmitted = fmt.Errorf("%w: it is not listed", bootstrap.ErrRefused)
		}
	})
}

func (w *world) joins() (count int) {
	w.With(func(api *fakehost.API) { count = api.Joins })
	return count
}

// verificationRecord returns the ConfigMap in which the controller says whether the masters verify kubelets.
func verificationRecord(v plan.KubeletVerification) *corev1.ConfigMap {
	return &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: plan.VerificationName},
		Data:       map[string]string{"verified": strconv.FormatBool(v.On), "waitingFor": v.WaitingFor},
	}
}

func (w *world) setVerification(v plan.KubeletVerification) {
	w.Store().Put("nodeagent", verificationRecord(v))
}

func (h *host) verifies() bool { return h.root.Exists(plan.KubeletCA) }

func TestAJoinWaitsAndAnExpiredNodeJoinsAgain(t *testing.T) {
	inWorld(t, func(w *world) {
		w.cloud = fakecloud.GCE
		w.admit(false)
		h := w.launch("node", w.nodeDoc+byIdentity)
		h.boot(outcome.TimedOut, "the master refuses this VM: it is not listed")
		w.contains(fmt.Sprint(h.machine.Events()), "start kubelet") // for its static pods
		h.startDaemon()
		time.Sleep(time.Hour)
		w.admit(true)
		w.until("it is healthy", func() bool { return h.status().Healthy })
		time.Sleep(time.Hour)
		w.equal("the joins", w.joins(), 1)

		h.machine.Events()
		w.Advance(fakehost.CertificateLife)
		time.Sleep(time.Minute)
		w.equal("the joins", w.joins(), 2)
		h.did("restart kubelet", "restart kube-proxy")
	})
}

func TestALostRecordIsMadeAgain(t *testing.T) {
	inWorld(t, func(w *world) {
		w.cloud = fakecloud.GCE
		h := w.launch("node", w.nodeDoc+byIdentity).booted()
		h.startDaemon()
		w.admit(false)
		w.WithData(func(d *fakehost.Data, _ []fakehost.Key) {
			d.EditNode("kubectl", "node", func(n *corev1.Node) { delete(n.Labels, plan.InstanceLabel) })
		})
		time.Sleep(10 * time.Minute)
		w.equal("a node whose masters cannot ask the cloud", fmt.Sprint(h.status().Healthy, h.status().LastError), true)
		w.admit(true)
		time.Sleep(10 * time.Minute)
		w.equal("the joins", w.joins(), 2)
		h.did()
	})
}

func TestANodeMovesOnlyWithItsMasters(t *testing.T) {
	inWorld(t, func(w *world) {
		w.cloud = fakecloud.GCE
		h := w.node()
		for _, lines := range []string{byIdentity, verified} {
			h.setDoc(lines)
			w.With(func(api *fakehost.API) { api.Down = true })
			h.boot(outcome.Refused, "connection refused")
			w.With(func(api *fakehost.API) { api.Down = false })
		}
		h.boot(outcome.Refused, "set it on the masters first")
		w.admit(false)
		h.setDoc(byIdentity)
		h.boot(outcome.Refused, "it is not listed")
		h.did()

		w.admit(true)
		w.setVerification(plan.KubeletVerification{On: true})
		h.setDoc(byIdentity + verified)
		h.boot(outcome.Done)
		w.equal("the joins", w.joins(), 1)
		h.setDoc(byIdentity)
		h.boot(outcome.Refused, "remove it from the masters first")

		h.setDoc(byIdentity + verified + killsKubelet)
		h.boot(outcome.Held)
		w.contains(h.read(plan.ProxyKubeconfig), plan.KubeletClientCert)
	})
}

func TestTokensAndIdentitiesGoOnlyOnceNoNodeNeedsThem(t *testing.T) {
	inWorld(t, func(w *world) {
		w.cloud = fakecloud.GCE
		h, node := w.master(), w.node()
		h.setDoc(identities("a") + byIdentity)
		h.boot(outcome.Refused, "the node node still uses the KUBE_PROXY_TOKEN")
		h.setDoc(identities("a"))
		h.boot(outcome.Done)
		node.setDoc(byIdentity)
		node.boot(outcome.Done)
		h.setDoc("")
		h.boot(outcome.Refused, "the node node joins by identity")
		h.setDoc(identities("a") + byIdentity)
		h.boot(outcome.Done)
	})
}

func TestARollbackKeepsTheNewerIdentities(t *testing.T) {
	inWorld(t, func(w *world) {
		w.cloud = fakecloud.GCE
		h := w.master()
		listed := func() []string {
			return regexp.MustCompile(`\w+@`).FindAllString(h.read(plan.ConfigDir+"/controller.json"), -1)
		}
		for _, names := range [][]string{{"a", "b"}, {"b"}} {
			h.setDoc(identities(names...) + killsServer)
			h.boot(outcome.Held)
			w.equal("the identities", len(listed()), len(names))
			w.contains(fmt.Sprint(h.status().Units), plan.ControllerUnit+" active true")
		}
		h.setDoc(killsServer)
		h.boot(outcome.Held)
		w.equal("healthy, and with identities", fmt.Sprint(h.status().Healthy, listed()), "true []")
	})
}

func TestAMasterVerifiesOnTheClustersWord(t *testing.T) {
	inWorld(t, func(w *world) {
		h := w.master()
		w.node()
		h.setDoc(verified + spread)
		h.startDaemon()
		w.until("the setting is in use", func() bool { return h.status().Kubelets != nil })
		w.setVerification(plan.KubeletVerification{WaitingFor: "node"})
		time.Sleep(time.Hour)
		w.equal("while it waits", *h.status().Kubelets, "{false node}")
		h.machine.Events()

		w.setVerification(plan.KubeletVerification{On: true})
		w.until("it verifies", h.verifies)
		time.Sleep(time.Hour)
		h.did("restart kube-apiserver")
		if repairs := h.logs.FilterMessageSnippet("repairing").Len(); repairs > 4 {
			w.Errorf("it took %d repairs", repairs)
		}
	})
}

func TestANewClusterVerifiesAtOnce(t *testing.T) {
	inWorld(t, func(w *world) {
		first := w.launch("master", w.masterDoc+verified)
		first.boot(outcome.Done)
		w.equal("a new cluster", fmt.Sprint(first.verifies(), first.status().Generation), "true 1")
	})
}

func TestANewMasterOfAClusterThatWaits(t *testing.T) {
	inWorld(t, func(w *world) {
		record := verificationRecord(plan.KubeletVerification{WaitingFor: "node"})
		w.With(func(api *fakehost.API) { api.Preloaded = append(api.Preloaded, record) })
		h := w.launch("master", w.masterDoc+verified+spread)
		h.boot(outcome.Done)
		w.equal("whether it verifies", h.verifies(), false)
	})
}
