package csr

import (
	"crypto/tls"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"nodeagent/internal/cloud"
	"nodeagent/internal/plan"
	"nodeagent/test/controllertest"
)

func TestWhichNodesBlockVerification(t *testing.T) {
	untrusted, silent := &tls.CertificateVerificationError{}, errors.New("no route")
	stopped := cloud.Found{VM: cloud.VM{Ref: cloud.Ref{ID: "1"}, State: "stopped"}}
	for i, c := range []struct {
		ready, asksForCert bool
		dialErr            error
		found              cloud.Found
		want               string
	}{
		{true, false, nil, stopped, ""},
		{true, false, untrusted, stopped, "lacks"},
		{true, true, silent, stopped, "no certificate yet"},
		{false, true, silent, stopped, ""},
		{false, true, untrusted, stopped, "is stopped"},
		{false, false, silent, stopped, "is stopped"},
		{false, false, silent, cloud.Found{}, ""},
		{false, false, silent, cloud.Found{Err: errors.New("throttled")}, "not known to be gone"},
	} {
		node := controllertest.NewNode("node", c.ready)
		node.Annotations[plan.DependenciesAnnotation] = fmt.Sprintf(`{"servingCert": %t}`, c.asksForCert)
		got := blocksVerification(node, c.dialErr, func() cloud.Found { return c.found })
		if (got == "") != (c.want == "") || !strings.Contains(got, c.want) {
			t.Errorf("case %d: got %q, want %q", i, got, c.want)
		}
	}
}

func TestVerificationIsTurnedOnAndNeverOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := controllertest.New(t, "serving.yaml")
		node := controllertest.NewNode("node", true) // without an address, it cannot be verified
		expect := func(want plan.KubeletVerification) {
			t.Helper()
			time.Sleep(2 * verifiedInterval)
			got, err := cluster.API.KubeletVerification(t.Context())
			if err != nil || got == nil || *got != want {
				t.Fatalf("got %+v, %v; want %+v", got, err, want)
			}
		}
		cluster.Add(node)
		run(t, cluster, Config{Settings: settings()})
		expect(plan.KubeletVerification{WaitingFor: "node (it lacks VERIFY_KUBELET_CERTS)"})
		cluster.Remove(node)
		expect(plan.KubeletVerification{On: true})
		cluster.Add(node)
		expect(plan.KubeletVerification{On: true})
	})
}
