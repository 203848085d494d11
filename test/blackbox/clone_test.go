package blackbox_test

import (
	"os"
	"strings"
	"testing"

	"nodeagent/test/fakecloud"
)

const accountKey = "/etc/kubernetes/pki/serviceaccount.key"

// servedMaster has data, and a key of its own making.
func servedMaster(t *testing.T) (s *site, key string) {
	s = onCloud(t, fakecloud.AWS, without(masterDoc, "SERVICEACCOUNT_KEY"))
	s.run("boot", 0)
	s.write("/var/lib/etcd/member/wal", "data")
	return s, s.read(accountKey)
}

func (s *site) becomeAnotherInstance() { s.cloud.Update(func(d *fakecloud.Data) { d.Serial++ }) }

func TestAClonedMasterKeepsItsClustersData(t *testing.T) {
	s, key := servedMaster(t)
	admin := s.read("/etc/kubernetes/admin.kubeconfig")
	s.becomeAnotherInstance()
	s.lacks(s.run("plan", 0), "set aside")
	s.run("boot", 0, "belongs to another machine")
	s.contains(s.read("/var/lib/etcd/member/wal")+s.read(accountKey), "data"+key)
	s.lacks(s.read("/etc/kubernetes/admin.kubeconfig"), admin)
}

func TestAnotherClustersDataIsSetAside(t *testing.T) {
	s, key := servedMaster(t)
	dir := t.TempDir()
	s.run("cluster new --name other --master other.test --out "+dir, 0)
	other, err := os.ReadFile(dir + "/master.kube-env")
	s.must(err)
	s.setDoc(without(string(other), "SERVICEACCOUNT_KEY"))
	s.run("boot", 2, "would be lost")

	s.becomeAnotherInstance()
	s.run("plan", 0, "set aside the data")
	s.run("boot", 0, "belongs to another machine")
	aside := strings.Fields(s.listing("/var/lib/nodeagent/keys.foreign"))
	if s.read(accountKey) == key || len(aside) != 1 {
		t.Fatal("the other cluster's key is in use, or is lost")
	}
	asideData := s.read("/var/lib/etcd.foreign" + aside[0] + "/member/wal")
	asideKey := s.read("/var/lib/nodeagent/keys.foreign" + aside[0] + "/serviceaccount.key")
	s.contains(asideData+asideKey, "data"+key)
}

func TestTheCloudSaysWhetherItIsTheSameInstance(t *testing.T) {
	t.Parallel()
	const certificate = "/var/lib/kubelet/pki/kubelet-client-current.pem"
	s := onCloud(t, fakecloud.AWS, nodeDoc)
	s.run("boot", 0)
	s.write(certificate, "joined")
	s.cloud.Update(func(d *fakecloud.Data) { d.Firmware = 2 })
	s.write("/sys/class/dmi/id/product_uuid", s.cloud.DMI()["product_uuid"])
	s.run("recover", 1, "nothing starts")
	daemon := s.start("run")
	daemon.says("the node is as its input says")
	s.contains(s.read(certificate), "joined")
	s.run("recover", 0)

	onItsOwn := onFiles(t, nodeDoc)
	onItsOwn.write("/sys/class/dmi/id/product_uuid", "22222222-0000-4000-8000-000000000000")
	onItsOwn.run("boot", 0)
	onItsOwn.write("/sys/class/dmi/id/product_uuid", "33333333-0000-4000-8000-000000000000")
	onItsOwn.run("boot", 0, "belongs to another machine")
}

func TestRestoreChecksItsSnapshot(t *testing.T) {
	s, _ := servedMaster(t)
	s.write("/cut.db", strings.Repeat("x", 4096))
	before := s.files()
	s.run("restore --yes "+s.root+"/cut.db", 2, "cut short")
	s.run("restore --yes "+s.root+"/absent.db", 2, "no such file")
	s.run("restore", 2)
	s.sameFiles(before)

	node := onFiles(t, nodeDoc)
	node.run("boot", 0)
	node.run("restore --yes "+s.root+"/cut.db", 2, "on a master")
	node.run("defrag", 2, "on a master")
}
