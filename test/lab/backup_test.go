package lab_test

import (
	"os"
	"strings"
	"testing"

	"nodeagent/test/lab"
)

func TestBackUpAndRestore(t *testing.T) {
	w := newWorld(t)
	const settings = "ETCD_BACKUP_DIR: /srv/backups\nETCD_BACKUPS_KEPT: 2\n"
	w.upMaster(settings)
	w.contains(w.sh(w.master,
		"systemctl show -P TimersCalendar etcd-backup.timer; systemctl is-active etcd-backup.timer"), "*-*-* *:00:00")
	w.kubectl("create", "secret", "generic", "diary", "--from-literal=entry=kept")
	w.sh(w.master, "for i in 1 2 3; do sleep 1; systemctl start etcd-backup; done")

	// An etcd that is not the one that made the data, as in a new image.
	w.sh(w.master,
		"cp /usr/bin/etcd /usr/local/bin/etcd; echo >> /usr/local/bin/etcd; systemctl stop kube-apiserver etcd")
	w.agent(w.master, "plan", 0, "back up etcd to /srv/backups")
	w.must(w.master.Boot())
	w.equal("the snapshots", w.sh(w.master, "cd /srv/backups; stat -c '%a %n' * | sed 's/-2.*//'"),
		"600 master-before-change\n600 master-regular\n600 master-regular")
	snapshots := strings.Fields(w.sh(w.master, "ls /srv/backups/*"))[:2]
	files := map[string]string{}
	for _, name := range snapshots {
		data, err := os.ReadFile(w.master.Path(name))
		w.must(err)
		files[name] = string(data)
	}
	w.must(w.master.Kill())

	page, err := os.ReadFile("../../docs/backups.md")
	w.must(err)
	_, procedure, _ := strings.Cut(string(page), "```sh\n")
	procedure, _, _ = strings.Cut(procedure, "```")
	w.master = w.up(lab.Spec{
		Name: "successor", Address: 10, Daemon: true, UserData: w.docs.Master + settings, Files: files,
	})
	w.sh(w.master, "! kubectl get secret diary && etcdctl snapshot restore --data-dir /tmp/trial "+snapshots[0])
	w.sh(w.master, "SNAPSHOT="+snapshots[1]+"\n"+procedure)
	w.equal("the Secret", w.field("secret/diary", ".data.entry"), "a2VwdA==")
	w.healthy(w.master)
}
