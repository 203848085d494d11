package lab_test

import (
	"strings"
	"testing"

	"nodeagent/test/lab"
)

func TestJoinKubeadm(t *testing.T) {
	w := newWorld(t)
	var err error
	w.master, err = w.KubeadmMaster()
	w.must(err)
	words := strings.Fields(w.sh(w.master, lab.Kubeadm+" token create --print-join-command"))
	token, hash := words[4], words[6]
	doc := func(token, hash string) string {
		return "KUBERNETES_MASTER_NAME: " + words[2] + "\nBOOTSTRAP_TOKEN: " + token + "\nCA_CERT_HASH: " + hash + "\n"
	}
	node := w.launch(lab.Spec{Name: "node", UserData: doc(token, "sha256:"+strings.Repeat("0", 64))})
	files := w.sh(node, stamps+" || true")
	w.agent(node, "boot", 2, "CA_CERT_HASH: does not match", hash, "the token was not sent")
	node.Metadata.SetUserData(doc(token[:7]+strings.Repeat("a", 16), hash))
	w.agent(node, "boot", 2, "BOOTSTRAP_TOKEN: did not sign cluster-info")
	node.Metadata.SetUserData(doc("abcdef"+token[6:], hash))
	w.agent(node, "boot --timeout=2s", 3, "knows no token that starts with abcdef")
	w.equal("the files after a refusal", w.sh(node, stamps+" || true"), files)

	node.Metadata.SetUserData(doc(token, hash))
	w.must(node.Boot())
	w.sh(node, "! test -e /etc/systemd/system/kube-proxy.service && ! ls /etc/cni/net.d/*")
	w.contains(w.kubectl("get", "node", "node"), "NotReady")

	// This is what a network add-on leaves.
	w.must(node.Write("/etc/cni/net.d/10-addon.conflist", lab.AddOnNetwork))
	w.ok(w.master.RunWebPod("web", "node"))
	w.contains(w.kubectl("exec", "web", "--", "cat", "/etc/resolv.conf"), "nameserver 10.112.0.10", "svc.orchard.test")

	// kubeadm's tokens last a day, and the node for longer.
	w.sh(w.master, lab.Kubeadm+" token delete "+token)
	w.must(node.Reboot())
	node.Metadata.SetUserData(doc(token, hash) + "MAX_PODS: 33\n")
	w.must(node.Boot())
	w.eventually(w.master, "kubectl get node node -o jsonpath={.status.capacity.pods}", "33")
}
