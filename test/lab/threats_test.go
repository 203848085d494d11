package lab_test

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"

	"nodeagent/internal/plan"
	"nodeagent/test/fakecloud"
	"nodeagent/test/lab"
)

// requestAs makes a request for a certificate with some login. names is a subjectAltName, or empty.
func requestAs(kubectl, name, subject, signer, names string) string {
	usage := "client auth"
	if names != "" {
		usage, names = "server auth", "-addext subjectAltName="+names
	}
	return fmt.Sprintf(`request=$(openssl req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes \
			-keyout /dev/null -subj %s %s | base64 -w0)
		echo "{apiVersion: certificates.k8s.io/v1, kind: CertificateSigningRequest, metadata: {name: %s},
		spec: {request: $request, signerName: kubernetes.io/%s, usages: [digital signature, %s]}}" |
		tr -d '\t' | %s create --validate=false -f -`, subject, names, name, signer, usage, kubectl)
}

// isDenied has a node ask for a serving certificate, and finds why it gets none.
func (w *world) isDenied(h *lab.Host, names, why string) {
	w.t.Helper()
	name := "r-" + strings.ToLower(rand.Text())
	w.sh(h, requestAs(asKubelet, name, "/O=system:nodes/CN=system:node:"+h.Name, "kubelet-serving", names))
	w.eventually(w.master, "kubectl get csr "+name+" -o jsonpath={.status}", `"Denied"`, why)
}

// checkRootOnANode tries each "cannot" of docs/security.md for a node that has joined by identity.
func (w *world) checkRootOnANode(h *lab.Host, other string) {
	w.kubectl("create", "secret", "generic", "own")
	w.kubectl("create", "secret", "generic", "theirs")
	for secret, node := range map[string]string{"own": h.Name, "theirs": other} {
		w.must(w.master.Apply(fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %[1]s}, spec: {nodeName: %s,
terminationGracePeriodSeconds: 0, containers: [{name: c, image: '%s', args: [-c, 'sleep 999']}],
volumes: [{name: v, secret: {secretName: %[1]s}}]}}`, secret, node, lab.BusyboxImage)))
	}
	w.eventually(h, asKubelet+"get secret own")
	for _, command := range []string{
		"get secret theirs", "get secrets -A", "create token default",
		"label node " + h.Name + " " + plan.PoolLabel + "=" + other,
		"label node " + h.Name + " " + plan.InstanceLabel + "-",
		"label node " + h.Name + " node-role.kubernetes.io/control-plane=",
		"label node " + other + " a=b", "delete node " + h.Name,
		"get --raw /api/v1/nodes/" + other + "/proxy/pods",
		"-n " + plan.ControllerNamespace + " get configmap " + h.Name,
		"-n " + plan.ControllerNamespace + " create configmap mine",
		"-n kube-system patch configmap " + plan.VerificationName + ` -p '{"data": {"verified": "false"}}'`,
	} {
		w.refused(h, asKubelet+command, "forbidden")
	}
	w.kubectl("delete", "pod", "own", "theirs")

	// Some releases refuse these at once, and the others leave them pending.
	for name, subject := range map[string]string{"as-other": other, "as-master": "master"} {
		signers := map[string]string{"kube-apiserver-client-kubelet": "", "kubelet-serving": "IP:" + h.IP}
		for signer, names := range signers {
			_, _ = h.Run("sh", "-ec",
				requestAs(asKubelet, name+signer, "/O=system:nodes/CN=system:node:"+subject, signer, names))
		}
	}
	w.isDenied(h, "IP:"+h.IP+",IP:"+w.master.IP, "the API server's")
	w.isDenied(h, "DNS:"+lab.MasterName, "the API server's")
	w.isDenied(h, "DNS:web.default.svc", "a Service's")
	w.isDenied(h, "IP:10.96.0.10", "a Service's")
	w.isDenied(h, "DNS:"+other, "not its VM's")
	w.agent(h, "doctor", 0, "warning (serving-certificate)", "refused a serving certificate")
	w.eventually(w.master, "kubectl get events --field-selector=reason=ServingRefused", "NotItsAddress")
	w.equal("the certificates under other names", w.sh(w.master, "kubectl get csr | grep -c '^as-.*Issued' || true"),
		"0")

	// What is not the kubelet of that address is not given the API server's requests.
	w.sh(h, "systemctl stop kubelet; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes "+
		"-subj /CN=a -addext subjectAltName=IP:"+h.IP+" -keyout /root/fake -out /root/fake; "+
		"systemd-run -u impostor openssl s_server -www -cert /root/fake -port 10250")
	w.eventually(w.master, "! kubectl get --raw /api/v1/nodes/"+h.Name+"/proxy/ 2>&1", "unknown authority")
	w.sh(h, "systemctl stop impostor; systemctl start kubelet")
}

// checkTheController tries what its process and its login cannot do, and what anyone can send it.
func (w *world) checkTheController() {
	const process = "pid=$(systemctl show -P MainPID nodeagent-controller); id=$(ps -o uid= -p $pid | tr -d ' '); "
	w.refused(w.master, process+"setpriv --reuid $id --regid $id --clear-groups cat /etc/kubernetes/pki/ca.key",
		"denied")
	for _, verb := range []string{
		"get secrets -A", "create pods -A", "create clusterrolebindings", "create serviceaccounts --subresource=token",
		"update configmaps -n kube-system",
	} {
		w.eventually(w.master, "! kubectl auth can-i --as "+plan.ControllerUser+" "+verb, "no")
	}

	looked, stored := w.Account.Calls("compute"), w.kubectl("get", "csr", "-o", "name")
	const curl = "curl -sk -o /dev/null -w '%{http_code}\\n' "
	join := "https://" + w.master.IP + ":" + plan.JoinPort + "/v1/join"
	w.equal("the answer to a large request", w.sh(w.master, "yes | head -c 20000 | "+curl+"--data-binary @- "+join),
		"400")
	w.contains(w.sh(w.master, curl+"-d junk '"+join+"?[1-120]' | tr -cd '0-9\\n' | sort -u"), "400\n429")
	w.equal("the calls to the cloud", fmt.Sprint(w.Account.Calls("compute")), fmt.Sprint(looked))
	w.equal("the requests in etcd", w.kubectl("get", "csr", "-o", "name"), stored)

	w.contains(w.sh(w.master, "curl -s http://127.0.0.1:"+plan.ControllerHealthPort+"/metrics"),
		"nodeagent_controller_leader 1", `nodeagent_controller_joins_total{reason="Malformed",result="invalid"}`)
	w.equal("metrics on the join port", w.sh(w.master, curl+"https://"+w.master.IP+":"+plan.JoinPort+"/metrics"), "404")
}

// issuer is an OIDC provider at https://login.lab.
type issuer struct{ key jose.JSONWebKey }

const issuerURL = "https://login.lab"

func (i issuer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	switch public, _ := i.key.Public().MarshalJSON(); r.URL.Path {
	case "/.well-known/openid-configuration":
		fmt.Fprintf(w, `{"issuer": %q, "jwks_uri": "%[1]s/keys"}`, issuerURL)
	case "/keys":
		fmt.Fprintf(w, `{"keys": [%s]}`, public)
	default:
		http.NotFound(w, r)
	}
}

func (i issuer) token(audience string) string {
	return fakecloud.Sign(i.key, map[string]any{
		"iss": issuerURL, "aud": audience, "exp": time.Now().Add(time.Hour).Unix(),
		"sub": "1042", "email": "person@example.com", "email_verified": true, "groups": []string{"operators"},
	})
}

// checkSigningIn follows the manual, with a token that the issuer would give a person.
func (w *world) checkSigningIn(from *lab.Host, i issuer) {
	person := withToken(i.token("orchard"))
	w.eventually(from, person+"auth whoami", "oidc:person@example.com", "oidc:operators")
	w.refused(from, person+"get nodes", "Forbidden")
	w.sh(w.master, w.block("security.md", "clusterrolebinding"))
	w.eventually(from, person+"get nodes", from.Name)
	w.refused(from, withToken(i.token("another"))+"get nodes", "logged in")
	w.refused(from, withToken(issuer{fakecloud.NewSigningKey()}.token("orchard"))+"get nodes", "logged in")
}
