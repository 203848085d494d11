package lab_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"nodeagent/internal/plan"
	"nodeagent/test/fakecloud"
	"nodeagent/test/lab"
)

const (
	rotatedKeys = "gs://vault/keys"
	// atTheDesk starts a script of the person who rotates the keys.
	atTheDesk = "cd /root; export GOOGLE_OAUTH_ACCESS_TOKEN=" + fakecloud.GoogleToken +
		" KUBECONFIG=/root/admin.kubeconfig; "
	// phasePatience is far more than a phase takes, in which every host makes and verifies a change.
	phasePatience = 20 * time.Minute
)

// rotatedWorkloads is a Service whose pods mount a token, and so must be replaced, and a pod that asks it by name.
const rotatedWorkloads = drainableService + `---
apiVersion: v1
kind: Pod
metadata: {name: client}
spec:
  nodeName: n1
  automountServiceAccountToken: false
  terminationGracePeriodSeconds: 0
  containers: [{name: c, image: ` + lab.BusyboxImage + `, args: [-c, "while :; do sleep 3600; done"]}]
---
{apiVersion: v1, kind: Secret, metadata: {name: diary}, stringData: {entry: pears}}
---
` + legacySecret

const legacySecret = `{apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token,
  metadata: {name: legacy, annotations: {kubernetes.io/service-account.name: default}}}`

// rotation is a cluster with three masters, sealed keys and nodes that join by identity.
type rotation struct {
	*trio
	bucket *fakecloud.Bucket
	// desk is the load balancer's host, which also stands for the operator's workstation.
	desk  *lab.Host
	nodes []*lab.Host
	old   *keyring
	// admin is the operator's newest login.
	admin atomic.Pointer[http.Client]
}

func (w *world) stage(name string) {
	w.t.Helper()
	w.t.Logf("%s ==== %s", time.Now().Format(time.TimeOnly), name)
}

func (w *world) patiently(what string, condition func() error) {
	w.t.Helper()
	w.must(w.Until(phasePatience, what, func() error {
		err := condition()
		if err != nil {
			time.Sleep(2 * time.Second) // The hosts need the processor.
		}
		return err
	}))
}

func (w *world) patientlyOn(h *lab.Host, script string) {
	w.t.Helper()
	w.patiently(script, func() error {
		_, err := h.Run("sh", "-ec", script)
		return err
	})
}

// TestEveryKeyIsRotatedWithoutAnOutage follows docs/keys.md, as after someone has left with a copy of every key.
func TestEveryKeyIsRotatedWithoutAnOutage(t *testing.T) {
	fullOnly(t)
	r := newRotation(t)
	r.stage("copying the keys")
	r.copyEverything()
	snapshot := r.sh(r.master, "nodeagent backup")
	snapshot = r.takeAway(r.master, snapshot)[snapshot]
	noneFailed, writes, noneRenewed := r.requestByName(), r.writeSecrets(), r.keepAskingToRenew()

	r.stage("trust")
	r.trust()
	r.stage("switch")
	r.switchOver(writes)
	r.stage("renew")
	r.rotate("--evict --until renew --token-wait 70s").ends(0)
	r.checkNoRenewal()
	r.stage("drop")
	r.contains(r.rotate("--evict --token-wait 70s").ends(0), "The rotation is complete.",
		"ClusterRoleBinding backdoor: cluster-admin to User mallory", "Secret default/backdoor: a token of")
	r.isIn("done")

	r.stage("the results")
	r.converges()
	writes.goesOn()
	r.checkNothingLost(writes)
	noneFailed()
	noneRenewed()
	r.checkOldIsDead()
	r.checkNewWorks()

	r.stage("restoring the backup from before")
	r.kubectl("delete", "secret", "diary")
	for _, h := range r.masters {
		r.must(h.Write("/root/before.db", snapshot))
		r.agent(h, "restore --yes /root/before.db", 0, "Staged.")
	}
	for _, h := range r.masters {
		r.patientlyOn(h, "kubectl get secret diary -o yaml | grep cGVhcnM=")
	}
	r.patientlyOn(r.master, "kubectl get node late -o jsonpath={.spec.podCIDR} | grep /")
	r.must(r.master.RouteAllocated(r.nodes...))
	r.converges()
	r.stage("the results of the restore")
	r.checkOldIsDead()
	r.kubectl("delete", "secret", "legacy") // The manual says to make such a Secret again.
	r.must(r.master.Apply(legacySecret))
	r.checkNewWorks()
}

func newRotation(t *testing.T) *rotation {
	w := newWorld(t, threeMasters, "--node-identity="+nodeAccount)
	r := &rotation{bucket: &fakecloud.Bucket{Versioned: true}}
	w.must(w.ServeCloud(r.bucket))
	keyLines := regexp.MustCompile(`(?m)^(\w*CA_CERT|\w+_KEY|ENCRYPTION_PROVIDER_CONFIG): .*\n`)
	const shared = "CLUSTER_KEYS_URL: " + rotatedKeys + "\nROLLOUT_SOAK: 3s\n"
	w.docs.Node = keyLines.ReplaceAllString(w.docs.Node, "") + shared
	w.docs.Master = keyLines.ReplaceAllString(w.docs.Master, "") + shared + lab.WithDNS +
		"CLUSTER_KEYS_KMS_KEY: " + fakecloud.GCEKey + "\nETCD_BACKUP_URL: gs://vault/etcd\n" +
		"SERVICEACCOUNT_JWKS_TARGET: " + fakecloud.IdentityProvider + "\n"
	w.stage("booting")
	r.trio = trioOf(w)
	r.desk = w.Hosts()[0]
	for i := range r.masters {
		r.masters[i] = r.launch(lab.Spec{
			Name: fmt.Sprint("m", i+1), Address: 21 + i, Daemon: true, UserData: r.doc, Identity: vaultAccount,
		})
	}
	r.master = r.masters[0]
	t.Cleanup(r.dumpOnFailure)
	r.patientlyOn(r.master, "kubectl get node m1 m2 m3")
	for _, name := range []string{"n1", "n2", "n3"} {
		r.launchNode(name)
	}
	r.route(slices.Concat(r.masters[:], r.nodes)...)
	r.must(r.desk.Write("/root/master.kube-env", r.doc))
	r.logIn()
	r.converges()
	r.must(r.master.Apply(rotatedWorkloads))
	r.patientlyOn(r.master, "kubectl rollout status --timeout=30s deployment/web")
	r.patientlyOn(r.master, "kubectl exec client -- timeout 5 wget -qO- http://web.default")
	return r
}

func (r *rotation) launchNode(name string) *lab.Host {
	h := r.launch(lab.Spec{Name: name, Daemon: true, UserData: r.docs.Node, Identity: nodeAccount, Files: r.withDNS()})
	r.nodes = append(r.nodes, h)
	return h
}

// route does what the cloud's route controller would, through whichever master answers.
func (r *rotation) route(hosts ...*lab.Host) {
	for _, h := range hosts {
		r.patiently("the range of "+h.Name, func() (err error) {
			for _, m := range r.masters {
				if m.Running() {
					if err = m.RouteAllocated(h); err == nil {
						break
					}
				}
			}
			return err
		})
	}
}

func (r *rotation) dumpOnFailure() {
	if r.t.Failed() && r.master.Running() {
		out, _ := r.master.Command(context.Background(), "sh", "-c", `nodeagent fleet status --timeout 30s
			kubectl --request-timeout 20s get nodes,csr,pods -A -o wide | grep -v copied-
			kubectl --request-timeout 20s get events -A --field-selector type=Warning | tail -n 40`).CombinedOutput()
		r.t.Logf("==== the cluster\n%s", out)
	}
}

// logIn gives the operator a kubeconfig from the CA that signs now.
func (r *rotation) logIn() {
	kubeconfig := r.sh(r.desk,
		atTheDesk+"nodeagent cluster admin master.kube-env --keys "+rotatedKeys+" | tee admin.kubeconfig")
	client, err := r.Client(kubeconfig, "api.lab")
	r.must(err)
	client.Timeout = 15 * time.Second
	r.admin.Store(client)
}

func (r *rotation) converges() {
	r.t.Helper()
	r.patientlyOn(r.desk, atTheDesk+"nodeagent fleet status >&2")
}

func (r *rotation) ports() []port { return portsOf(r.masters[:], r.nodes) }

func (r *rotation) isIn(phase string) {
	r.t.Helper()
	r.eventually(r.desk, atTheDesk+"nodeagent keys status --json --keys "+rotatedKeys+" | tr -d ' '",
		`"phase":"`+phase+`"`)
}

// trust takes the cluster through the first phase, in which the command is killed, and stops for the user's pods.
func (r *rotation) trust() {
	sealed := string(r.bucket.Get("keys/sealed.json"))
	r.contains(r.rotate("--dry-run").ends(0), "trust", "switch", "drop")
	r.equal("the sealed keys after a dry run", string(r.bucket.Get("keys/sealed.json")), sealed)
	const dnsPods = "kubectl -n kube-system get pods -l k8s-app=kube-dns -o name"
	firstDNS := strings.Fields(r.sh(r.master, dnsPods))

	first := r.startRotating(r.desk, "") // It asks the masters where the keys are.
	first.says("waiting: ")
	first.kill()
	r.isIn("trust")
	r.contains(r.rotate("").ends(1), "default/web-", "--evict")
	r.isIn("trust")

	r.checkNoRenewal()
	r.equal("the keys that the cloud has", fmt.Sprint(len(r.cloudKeys().Keys)), "2")
	r.eventually(r.master, dnsPods+" | { ! grep -e "+strings.Join(firstDNS, " -e ")+"; }")
	r.sh(r.desk, `export KUBECONFIG=/root/copied.kubeconfig
		kubectl create clusterrolebinding backdoor --clusterrole cluster-admin --user mallory
		echo '{apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token, metadata: {name: backdoor,
			annotations: {kubernetes.io/service-account.name: default}}}' | tr -d '\t' | kubectl create -f -`)
	r.logIn()
}

// switchOver takes the cluster through the second phase, in which a master loses power and a VM is launched.
func (r *rotation) switchOver(writes *writer) {
	running := r.rotate("--evict --until switch")
	running.says("phase switch")
	var victim *lab.Host
	r.patiently("a master to change", func() error {
		for _, victim = range r.masters {
			if said, _ := victim.Run("cat", plan.StateDir+"/state.json"); strings.Contains(said, `"trial"`) {
				return nil
			}
		}
		return errors.New("none is verifying a change")
	})
	r.stage(victim.Name + " loses power")
	r.must(victim.Kill())
	late := r.launchNode("late")
	writes.goesOn()
	r.isIn("switch")
	r.must(victim.Start())
	r.route(late)
	running.ends(0)
	r.logIn()
	r.checkNoRenewal()
}

func (r *rotation) checkOldIsDead() {
	r.t.Helper()
	r.checkRefused(r.old, r.ports())
	r.checkOtherServices(false)
	r.refused(r.desk, "kubectl --kubeconfig /root/copied.kubeconfig --insecure-skip-tls-verify get --raw /api",
		"logged in")
}

// checkNewWorks shows that the ports refuse only what is old, and that pods and nodes have what is new.
func (r *rotation) checkNewWorks() {
	r.t.Helper()
	r.patientlyOn(r.master, "kubectl rollout status --timeout=30s deployment/web")
	current := r.copyKeys(r.master, r.nodes[3])
	r.patiently("a pod's new token", func() error {
		token, err := r.master.Kubectl("exec", "deployment/web", "--",
			"cat", "/var/run/secrets/kubernetes.io/serviceaccount/token")
		if current.logins["a pod's token"] = (credential{token: token}); err == nil && !r.cloudAccepts(token) {
			return errors.New("the cloud refuses it")
		}
		return err
	})
	r.checkAccepted(current, r.ports(), "m1", "a pod's token", "late/kubelet-client")
	if !r.joinAccepts(r.master, current.cas) {
		r.t.Error("the join service refuses a request for the new CA")
	}
	if !r.cloudAccepts(r.legacyToken()) {
		r.t.Error("the legacy token has not been renewed")
	}
	for _, h := range r.nodes {
		r.eventually(r.master, "kubectl get --raw /api/v1/nodes/"+h.Name+"/proxy/healthz", "ok")
	}
	r.asksToBe(r.nodes[0], asKubelet, "n1", `"Approved"`)

	// CoreDNS and kube-proxy still hear from the API server.
	name := fmt.Sprint("since-", time.Now().Unix())
	r.kubectl("expose", "deployment", "web", "--port=80", "--name="+name)
	r.eventually(r.master, "kubectl exec client -- timeout 5 wget -qO- http://"+name+".default", "web")
}
