package judged_test

import (
	"os/exec"
	"strings"
	"testing"

	"nodeagent/internal/config/kube"
	"nodeagent/test/tools"
)

func TestEveryEtcdKnowsTheFlagsThatAreAllowed(t *testing.T) {
	if !tools.Full {
		t.Skip("it needs releases that must be built; make test-full runs it")
	}
	for _, version := range tools.EtcdSteps {
		etcd := must(tools.Etcd(t.Context(), version)) + "/etcd"
		for _, name := range kube.EtcdFlags() {
			out, _ := exec.CommandContext(t.Context(), etcd, "--version", "--"+name).CombinedOutput()
			if strings.Contains(string(out), "not defined") {
				t.Errorf("etcd %s has no --%s", version, name)
			}
		}
	}
}
