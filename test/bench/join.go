package main

import (
	"fmt"
	"net/http"
	"strings"

	"nodeagent/test/fakecloud"
	"nodeagent/test/lab"
)

const nodeAccount = "nodes@orchard.iam.gserviceaccount.com"

// joinable is a running cluster, whose network is an add-on's.
type joinable struct {
	*bench
	master *lab.Host
	client *http.Client
	// doc is a node's, and kubeadmJoin the peer's command.
	doc, kubeadmJoin string
	serial           int
}

func (b *bench) kubeadmCluster() *joinable {
	c := &joinable{bench: b, master: must(b.KubeadmMaster())}
	c.client = must(b.Client(sh(c.master, "cat /etc/kubernetes/admin.conf"), lab.MasterName))
	command := sh(c.master, "kubeadm token create --print-join-command")
	words := strings.Fields(command)
	c.doc = fmt.Sprintf("KUBERNETES_MASTER_NAME: %s\nBOOTSTRAP_TOKEN: %s\nCA_CERT_HASH: %s\n", words[2], words[4],
		words[6])
	c.kubeadmJoin = "PATH=/opt/kubernetes/bin:/usr/sbin:/usr/bin " + command + " --ignore-preflight-errors=all"
	return c
}

// spec returns that of the next node.
func (c *joinable) spec() lab.Spec {
	c.serial++
	return lab.Spec{
		Name: fmt.Sprint("node-", c.serial), UserData: c.doc, Identity: nodeAccount, Address: 20 + c.serial%200,
		Files: map[string]string{"/etc/cni/net.d/10-addon.conflist": lab.AddOnNetwork},
	}
}

func (c *joinable) remove(h *lab.Host) {
	showJournal(h)
	check(h.Discard())
	sh(c.master, "kubectl delete node "+h.Name)
}

// certify makes a host the floor: its kubelet has a unit and a certificate.
func (c *joinable) certify(h *lab.Host) {
	for _, name := range []string{"ca.crt", "ca.key"} {
		check(h.Write("/etc/kubernetes/"+name, sh(c.master, "cat /etc/kubernetes/pki/"+name)))
	}
	sh(h, "by-hand kubelet")
}

func (c *joinable) joining(name string, prepare func(*lab.Host), command string) contender {
	return contender{name, func() float64 {
		h := c.launch(c.spec())
		defer c.remove(h)
		prepare(h)
		return c.untilReady(c.client, []string{h.Name}, running(h, "sh", "-c", command))
	}}
}

func (c *joinable) raceTheFloor(rounds int, others ...contender) []samples {
	agent := c.joining("nodeagent boot", func(*lab.Host) {}, "nodeagent boot")
	agent.run() // the control plane and the page cache warm up
	floor := c.joining("the floor: systemctl start kubelet", c.certify, "systemctl start kubelet")
	lower := c.joining("the same, with its serving pair made too", func(h *lab.Host) {
		c.certify(h)
		sh(h, "by-hand serving")
	}, "systemctl start kubelet")
	times := race("s", rounds, append([]contender{agent, floor, lower}, others...)...)
	line("against the lower floor", "%.3g ×", times[0].median()/times[2].median())
	return times
}

func (b *bench) joinByToken() {
	title("Join by token: from the command until the Node is Ready")
	c := b.kubeadmCluster()
	times := c.raceTheFloor(15, c.joining("kubeadm join", func(h *lab.Host) { sh(h, "by-hand kubeadm") },
		c.kubeadmJoin))
	ratio("against the floor", times[0], times[1], 1.15)
	ratio("against kubeadm", times[0], times[3], 1)
}

func (b *bench) joinByIdentity() {
	title("Join by identity, on GCE: from the command until the Node is Ready")
	check(b.ServeWeb(&b.Account, fakecloud.APIHosts()...))
	docs := must(b.NewCluster("--node-identity=" + nodeAccount))
	c := &joinable{bench: b, doc: docs.Node + "NETWORK_PROVIDER: cni\nCNI_BIN_DIR: " + lab.CNIDir + "\n"}
	c.master, c.client = b.upMaster(fakecloud.GCE, docs.Master), must(b.Client(docs.Admin, lab.MasterName))
	times := c.raceTheFloor(15)
	ratio("against the floor", times[0], times[1], 1.25)
}

func (b *bench) upMaster(cloud, doc string) *lab.Host {
	h := must(b.Launch(lab.Spec{Name: "master", Cloud: cloud, UserData: doc + noDNS}))
	check(h.Boot())
	return h
}
