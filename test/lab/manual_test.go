package lab_test

import (
	"strings"

	"nodeagent/test/docs"
	"nodeagent/test/lab"
)

// block returns the code block of a page of the manual that contains some words.
// Give both as literals, so that the tests in test/docs can check them without the lab.
func (w *world) block(page, words string) string {
	w.t.Helper()
	return w.ok(docs.Block(page, words))
}

// runBlock runs a block of the manual on a host. Each variable is NAME=VALUE, as the manual tells the reader to set.
func (w *world) runBlock(h *lab.Host, page, words string, variables ...string) string {
	w.t.Helper()
	return w.sh(h, strings.Join(append(variables, "set -u", w.block(page, words)), "\n"))
}

// restoreSetting returns the line that the recovery guide adds to the masters' document.
func (w *world) restoreSetting(snapshot string) string {
	w.t.Helper()
	return strings.Replace(w.block("recovery.md", "ETCD_RESTORE:"), "s3://BUCKET/etcd/CLUSTER/SNAPSHOT.db", snapshot, 1)
}

// checkMembers expects what the recovery guide says that a healthy etcd of three masters shows.
func (w *trio) checkMembers() {
	w.t.Helper()
	members := strings.Split(w.runBlock(w.master, "recovery.md", "member list"), "\n")
	if len(members) != len(w.masters) {
		w.t.Fatalf("etcd's members are %q", members)
	}
	for _, member := range members {
		if !strings.Contains(member, ", started,") || !strings.HasSuffix(member, "false") {
			w.t.Fatalf("this member has not started, or is still a learner: %s", member)
		}
	}
}
