package lab_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"nodeagent/internal/controller/vmrecord"
	"nodeagent/internal/pki"
	"nodeagent/internal/plan"
	"nodeagent/test/fakecloud"
	"nodeagent/test/lab"
)

const (
	nodeAccount  = "nodes@orchard.iam.gserviceaccount.com"
	vaultAccount = "vault@orchard.iam.gserviceaccount.com"
	nodeRole     = "arn:aws:iam::" + fakecloud.AWSAccount + ":role/fleet/Nodes"
	asKubelet    = "kubectl --kubeconfig /var/lib/kubelet/kubeconfig "
)

// newIdentityWorld has a cluster without tokens, and the cloud's APIs.
func newIdentityWorld(t *testing.T, identity string, flags ...string) *world {
	w := newWorld(t, append(flags, "--node-identity="+identity)...)
	w.must(w.ServeWeb(&w.Account, fakecloud.APIHosts()...))
	return w
}

func (w *world) labelled(selector, node string) {
	w.t.Helper()
	w.eventually(w.master, "kubectl get nodes -o name -l "+selector, "node/"+node)
}

// age gives a kubelet a certificate that was issued some hours ago, for a hundred.
func (w *world) age(h *lab.Host, node string, hours time.Duration) {
	w.t.Helper()
	cert, _ := base64.StdEncoding.DecodeString(value(w.docs.Master, "CA_CERT"))
	key, _ := base64.StdEncoding.DecodeString(value(w.docs.Master, "CA_KEY"))
	ca, err := pki.ParsePair(cert, key)
	w.must(err)
	pair, err := ca.Issue(pki.Spec{Name: "system:node:" + node, Groups: []string{"system:nodes"}, Client: true},
		time.Now().Add(-hours*time.Hour), 100*time.Hour)
	w.must(err)
	w.ok(h.Pipe(string(pair.CertPEM())+string(pair.Key.PEM), "tee", plan.KubeletClientCert))
	w.kubectl("-n", plan.ControllerNamespace, "patch", "configmap", node, "-p",
		`{"data": {"certificates": "`+vmrecord.CredentialID(pair.CertPEM())+`"}}`)
}

const lastsAMonth = "openssl x509 -checkend 2600000 -in " + plan.KubeletClientCert

func TestJoiningByIdentity(t *testing.T) {
	w := newIdentityWorld(t, nodeAccount)
	if strings.Contains(w.docs.Node+w.docs.Master, "TOKEN") || strings.Contains(w.docs.Node, "KEY") {
		t.Fatalf("a token, or a key on the nodes:\n%s", w.docs.Node)
	}
	listed := strings.Replace(w.block("identity.md", "labels:"), "NODE_IDENTITIES:", "NODE_IDENTITIES+:", 1)
	w.master = w.up(lab.Spec{Name: "master", UserData: w.docs.Master + listed, Daemon: true})
	w.equal("the API server's restarts", w.sh(w.master, "journalctl -u kube-apiserver | grep -c Started"), "1")
	w.contains(w.sh(w.master, "ps -ww -o args= -C kube-apiserver"), "--kubelet-certificate-authority=")

	// While the cloud throttles, a join waits, and a node that runs is not touched.
	plain := w.up(lab.Spec{Name: "plain", UserData: w.docs.Node, Identity: nodeAccount})
	w.Account.SetFault(fakecloud.Throttle)
	vault := w.launch(lab.Spec{Name: "vault", UserData: w.docs.Node, Identity: vaultAccount, Daemon: true})
	w.consoleSays(vault, "cannot admit this VM yet", "Rate Limit Exceeded")
	w.agent(vault, "doctor", 1, "(cloud-api)", "compute.instances.get")
	w.sh(plain, "systemctl restart kubelet")
	w.must(plain.Boot())
	w.Account.SetFault(nil)
	w.healthy(vault)

	w.labelled(plan.PoolLabel+"=vault,"+plan.TrustedPrefix+"tier=secure", "vault")
	service := w.ok(w.master.RunWebPod("web", "vault"))
	w.must(w.master.AwaitFetch("web", "http://"+service, "web"))
	w.eventually(w.master, "kubectl logs web", "web is serving")
	w.must(w.master.RouteAllocated(w.master, plain, vault))
	w.agent(vault, "doctor", 0, "No problems found.")
	w.checkRootOnANode(plain, "vault")
	w.checkTheController()

	// A master with an older document does not take the nodes' rights away.
	w.master.Metadata.SetUserData(w.docs.Master + "NODE_IDENTITIES:\nVERIFY_KUBELET_CERTS: false\nFORCE_CHANGE: old\n")
	w.healthy(w.master, generation(2), `"change": "settled"`)
	w.sh(vault, asKubelet+"get endpointslices")

	// The labels follow the list, and come back after a restore has lost the record.
	w.master.Metadata.SetUserData(w.docs.Master + strings.Replace(listed, "tier:", "grade:", 1))
	w.labelled("'!"+plan.TrustedPrefix+"tier,"+plan.TrustedPrefix+"grade=secure'", "vault")
	// The API server restarts once more, to verify kubelets again.
	w.eventually(w.master, "nodeagent status | grep -E '^(Kubelets|Last change):'", " verified", "settled")
	w.kubectl("-n", plan.ControllerNamespace, "delete", "configmap", "vault")
	w.eventually(w.master, "kubectl get configmap vault -n "+plan.ControllerNamespace)

	w.checkCertificatesThatEnd(plain, vault)
	w.must(w.master.AwaitFetch("web", "http://"+service, "web"))
	w.checkASuccessor(vault)
}

// The kubelet renews by itself. One that was off for too long joins again, with the daemon or without.
func (w *world) checkCertificatesThatEnd(plain, vault *lab.Host) {
	w.age(plain, "plain", 95)
	w.sh(plain, "systemctl restart kubelet")
	w.eventually(plain, lastsAMonth)
	w.contains(w.kubectl("get", "csr", "--field-selector=spec.signerName=kubernetes.io/kube-apiserver-client-kubelet"),
		"system:node:plain")
	renewed := vmrecord.CredentialID([]byte(w.sh(plain, "cat "+plan.KubeletClientCert)))
	w.eventually(w.master, "kubectl get configmap plain -o yaml -n "+plan.ControllerNamespace, renewed)
	uid := w.field("node/vault", ".metadata.uid")
	for _, h := range []*lab.Host{plain, vault} {
		w.age(h, h.Name, 101)
		w.must(h.Reboot())
		w.contains(w.sh(w.master, "ip neigh show "+lab.Gateway), lab.GatewayMAC)
		w.eventually(h, lastsAMonth+"; nodeagent status")
	}
	w.equal("the Node after it has joined again", w.field("node/vault", ".metadata.uid"), uid)
}

// checkASuccessor has a VM of another pool take a node's name, in another zone.
func (w *world) checkASuccessor(old *lab.Host) {
	oldNode := w.field("node/"+old.Name, ".metadata.uid")
	w.must(w.master.Write("/root/copied.pem", w.sh(old, "cat "+plan.KubeletClientCert)))
	copied := strings.Replace(withToken(""), "--token",
		"--client-certificate /root/copied.pem --client-key /root/copied.pem", 1)
	w.asksToBe(w.master, copied, old.Name, `"Approved"`)
	w.must(old.Kill())
	old.Metadata.Update(func(d *fakecloud.Data) { d.State = fakecloud.Stopped })
	next := w.launch(lab.Spec{Name: old.Name, UserData: w.docs.Node, Identity: nodeAccount})
	next.Metadata.Update(func(d *fakecloud.Data) { d.Zone = "us-test1-c" })
	w.isRefused(next, "NameInUse", "the name of another node")
	w.kubectl("get", "pod", "web")

	w.must(next.Kill()) // Otherwise it could take the name before the next request is judged.
	old.Metadata.Update(func(d *fakecloud.Data) { d.State = fakecloud.Deleted })
	w.asksToBe(w.master, copied, old.Name, `"Denied"`, "is gone")
	w.must(next.Start())
	w.must(next.Boot())
	w.asksToBe(w.master, copied, old.Name, `"Denied"`, "was not issued to the VM")
	w.asksToBe(next, asKubelet, old.Name, `"Approved"`)
	w.equal("the providerID", w.field("node/"+old.Name, ".spec.providerID"), "gce://orchard/us-test1-c/"+old.Name)
	w.equal("the pods", w.kubectl("get", "pods", "-o", "name"), "")
	w.labelled("'"+plan.InstanceLabel+",!"+plan.PoolLabel+"'", old.Name)
	if w.field("node/"+old.Name, ".metadata.uid") == oldNode {
		w.t.Error("the new VM has the old one's Node")
	}
}

// isRefused has a host try to join, and finds the reason in each place where someone would look.
func (w *world) isRefused(h *lab.Host, reason, words string) {
	w.t.Helper()
	w.until("the refusal "+reason, func() error {
		seen := len(h.Console())
		if _, status := h.Agent("boot", "--timeout=2s"); status != 3 {
			w.t.Fatalf("%s: boot ended with %d", reason, status)
		}
		return has(h.Console()[seen:], "the master refuses this VM: ", words)
	})
	w.until("doctor and the Event", func() error {
		said, _ := h.Agent("doctor")
		if err := has(said, "problem (identity)", words); err != nil {
			return err
		}
		return has(w.kubectl("get", "events", "--field-selector=reason=JoinRefused"), reason+": ", words)
	})
}

// refusal is a VM that differs in one thing from one that may join.
type refusal struct {
	reason, words string
	alter         func(*fakecloud.Data)
}

func (w *world) checkRefusals(h *lab.Host, refusals ...refusal) {
	w.t.Helper()
	good := h.Metadata.Data()
	for _, r := range append(refusals,
		refusal{"NotRunning", "and not running", func(d *fakecloud.Data) { d.State = fakecloud.Stopped }},
		refusal{"UnknownInstance", "knows no instance", func(d *fakecloud.Data) { d.State = fakecloud.Unlisted }},
		refusal{"WrongName", "cannot be the node other", func(d *fakecloud.Data) {
			d.UserData += "HOSTNAME_OVERRIDE: other\n"
		}},
		refusal{"MastersName", "is a master's name", func(d *fakecloud.Data) {
			d.UserData += "HOSTNAME_OVERRIDE: master\n"
		}},
	) {
		h.Metadata.Update(r.alter)
		w.isRefused(h, r.reason, r.words)
		h.Metadata.Update(func(d *fakecloud.Data) { *d = good })
	}
	w.equal("the requests and records so far",
		w.sh(w.master, "kubectl get -A -o name csr; kubectl get -A -o name configmaps -l nodeagent/record"), "")
	w.must(h.Boot())
}

// serving answers one path of the metadata service with something else.
func serving(path string, text func(fakecloud.Data, *http.Request) string) func(*fakecloud.Data) {
	return func(d *fakecloud.Data) {
		good := *d
		d.Fault = func(w http.ResponseWriter, r *http.Request) bool {
			if strings.HasSuffix(r.URL.Path, path) {
				fmt.Fprint(w, text(good, r))
			}
			return strings.HasSuffix(r.URL.Path, path)
		}
	}
}

func TestRefusalsOnGCE(t *testing.T) {
	w := newIdentityWorld(t, nodeAccount)
	w.upMaster("")
	token := func(made func(d fakecloud.Data, audience string) string) func(*fakecloud.Data) {
		return serving(fakecloud.IdentityPath,
			func(d fakecloud.Data, r *http.Request) string { return made(d, r.URL.Query().Get("audience")) })
	}
	google, forger := fakecloud.GoogleKey(), fakecloud.NewSigningKey()
	forger.KeyID = "own"
	node := w.launch(lab.Spec{Name: "node", UserData: w.docs.Node, Identity: nodeAccount})
	w.checkRefusals(node,
		refusal{"OtherAccount", "in the project grove", func(d *fakecloud.Data) { d.Owner = "grove" }},
		refusal{"NotListed", vaultAccount + " is not in", func(d *fakecloud.Data) { d.Identity = vaultAccount }},
		refusal{"ExpiredEvidence", "has expired", token(func(d fakecloud.Data, audience string) string {
			return fakecloud.Sign(google, d.Claims(audience, time.Now().Add(-6*time.Minute)))
		})},
		refusal{"BadEvidence", "is signed by a key that is not Google's", token(func(d fakecloud.Data,
			aud string) string {
			return fakecloud.Sign(forger, d.Claims(aud, time.Now()))
		})},
		refusal{"OtherCluster", "for another cluster", token(func(d fakecloud.Data, _ string) string {
			return fakecloud.Sign(google, d.Claims("nodeagent-join-0123", time.Now()))
		})},
		refusal{"BadEvidence", "has been altered", token(func(d fakecloud.Data, audience string) string {
			signed := fakecloud.Sign(google, d.Claims(audience, time.Now()))
			d.Name = "other"
			altered := fakecloud.Sign(google, d.Claims(audience, time.Now()))
			return altered[:strings.LastIndex(altered, ".")] + signed[strings.LastIndex(signed, "."):]
		})},
	)
}

func TestRefusalsOnAWS(t *testing.T) {
	w := newIdentityWorld(t, nodeRole)
	w.master = w.up(lab.Spec{Name: "master", Cloud: fakecloud.AWS, UserData: w.docs.Master})
	const other = "arn:aws:iam::210987654321:role/fleet/Nodes"
	keys := func(expires time.Duration, secret string) func(*fakecloud.Data) {
		return serving("security-credentials/node", func(d fakecloud.Data, _ *http.Request) string {
			text := fakecloud.SessionKeys("arn:aws:sts::"+fakecloud.AWSAccount+":assumed-role/Nodes/"+d.InstanceID(),
				time.Now().Add(expires))
			return strings.Replace(text, `"SecretAccessKey":"`, `"SecretAccessKey":"`+secret, 1)
		})
	}
	node := w.launch(lab.Spec{Name: "ip-10-77-0-11", Cloud: fakecloud.AWS, UserData: w.docs.Node, Identity: nodeRole})
	w.checkRefusals(node,
		refusal{"OtherAccount", "210987654321:role/Nodes, is of another account", func(d *fakecloud.Data) {
			d.Owner, d.Identity = "210987654321", other
		}},
		refusal{"NotListed", "role/nodes2 is not in", func(d *fakecloud.Data) { d.Identity += "2" }},
		refusal{"WrongSession", "session is named " + w.master.Metadata.Data().InstanceID(), func(d *fakecloud.Data) {
			d.Session = w.master.Metadata.Data().InstanceID()
		}},
		refusal{"ExpiredEvidence", "have expired", keys(-time.Minute, "")},
		refusal{"BadEvidence", "SignatureDoesNotMatch", keys(time.Hour, "x")},
	)
	name := node.Metadata.Data().PrivateDNSName()
	w.labelled(plan.InstanceLabel+"="+node.Metadata.Data().InstanceID(), name)
	w.kubectl("get", "--raw", "/api/v1/nodes/"+name+"/proxy/healthz")

	// EC2 gives the address, and so the name, to another instance.
	w.must(node.Kill())
	node.Metadata.Update(func(d *fakecloud.Data) { d.State = fakecloud.Deleted })
	next := w.up(
		lab.Spec{Name: node.Name, Address: 11, Cloud: fakecloud.AWS, UserData: w.docs.Node, Identity: nodeRole})
	w.contains(w.field("node/"+name, ".spec.providerID"), next.Metadata.Data().InstanceID())
}
