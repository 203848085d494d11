package lab_test

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"nodeagent/internal/pki"
	"nodeagent/test/lab"
)

func encryptedBy(providers ...string) string {
	var list []string
	for _, name := range providers {
		secret := base64.StdEncoding.EncodeToString(fmt.Appendf(nil, "%-32s", name))
		list = append(list, fmt.Sprintf("{%s: {keys: [{name: k, secret: '%s'}]}}", name, secret))
	}
	return "ENCRYPTION_PROVIDER_CONFIG: {apiVersion: apiserver.config.k8s.io/v1, kind: EncryptionConfiguration, " +
		"resources: [{resources: [secrets], providers: [" + strings.Join(list, ", ") + "]}]}\n"
}

// TestKeysAndTokensAreRotated follows docs/keys.md, and strays from it at each step.
func TestKeysAndTokensAreRotated(t *testing.T) {
	w := newWorld(t)
	w.upMaster(encryptedBy("aescbc"))
	node := w.up(lab.Spec{Name: "node", UserData: w.docs.Node})
	give := func(lines string, status int, wants ...string) {
		w.t.Helper()
		w.master.Metadata.SetUserData(w.docs.Master + lines)
		w.agent(w.master, "boot", status, wants...)
	}
	w.kubectl("create", "secret", "generic", "diary", "--from-literal=entry=kept")
	snapshot := w.sh(w.master, "nodeagent backup")
	w.eventually(w.master, "kubectl create token default >/root/token")
	key, err := pki.NewKey()
	w.must(err)
	signer := "SERVICEACCOUNT_KEY: " + base64.StdEncoding.EncodeToString(key.PEM) + "\n" +
		"SERVICEACCOUNT_ISSUER: [https://new.test, https://kubernetes.default.svc.cluster.local]\n"
	const newToken = "KUBE_PROXY_TOKEN: 0123456789abcdef0123456789abcdef"
	both := signer + newToken + "," + value(w.docs.Node, "KUBE_PROXY_TOKEN") + "\n"

	give(encryptedBy("aescbc")+newToken+"\n", 2, "list both the new token and the old")
	give(both+encryptedBy("aesgcm"), 2, "secrets are stored with")
	give(both+encryptedBy("aesgcm", "aescbc"), 0)
	w.contains(w.sh(w.master, `kubectl --kubeconfig /dev/null -s https://master.lab:6443 \
		--certificate-authority /etc/kubernetes/pki/ca.crt --token $(cat /root/token) auth whoami`), "default:default")
	w.contains(w.kubectl("get", "--raw", "/.well-known/openid-configuration"), `"issuer":"https://new.test"`)
	give(both+encryptedBy("aesgcm"), 1, "could not read /registry/secrets/", "kubectl replace")
	w.sh(w.master, w.block("keys.md", "kubectl replace"))
	give(both+encryptedBy("aescbc"), 2, "secrets are stored with")

	last := signer + newToken + "\n" + encryptedBy("aesgcm")
	give(last, 1, "the node node still uses the KUBE_PROXY_TOKEN")
	node.Metadata.SetUserData(w.docs.Node + newToken + "\n")
	w.must(node.Boot())
	give(last, 0)
	w.equal("the Secret", w.field("secret/diary", ".data.entry"), "a2VwdA==")
	w.agent(node, "status", 0)
	w.agent(w.master, "restore --yes "+snapshot, 2, "this master's keys cannot decrypt")
	w.agent(w.master, "restore "+w.sh(w.master, "sleep 1; nodeagent backup"), 2, "Continue?")
}
