package validate

import (
	"os"
	"strings"
	"testing"
	"time"

	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/metadata/gce"
	"nodeagent/internal/plan/step"
)

// Whatever a document holds, validate answers and does not crash.
func FuzzValidate(f *testing.F) {
	example, err := os.ReadFile("../../../examples/node/kube-env")
	if err != nil {
		f.Fatal(err)
	}
	for _, seed := range []string{
		"",
		"KUBERNETES_MASTER: true\nBOOTSTRAP_TOKEN: a\nCA_KEY_FILE: /a",
		"KUBELET_ARGS: --v 2 --node-ip=::1 --eviction-hard=a<b --feature-gates=A=1",
		"KUBELET_CONFIG: {registerWithTaints: [{key: a}], kubeReserved: {cpu: 1}}",
		"CONTAINERD_CONFIG: 'plugins = 1'",
		"CLUSTER_IP_RANGE: ::/0\nNUM_NODES: 1",
	} {
		f.Add([]byte(string(example) + seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		verdict := Documents([]cloud.Text{{Source: "kube-env", Data: data}}, gce.Name, step.All(), time.Now())
		if verdict.Valid != strings.HasSuffix(verdict.Text(), "Valid.\n") {
			t.Errorf("the text disagrees with the verdict:\n%s", verdict.Text())
		}
	})
}
