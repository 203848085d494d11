package csr

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"nodeagent/internal/config/kube"
	"nodeagent/internal/plan"
	"nodeagent/test/controllertest"
)

func settings() plan.Controller {
	return plan.Controller{
		Self: "master", Masters: []string{"master", "m2.lab"}, Tokens: true,
		ServerNames: []string{"api.lab", "*.api.example.com", "10.77.0.10"}, Domain: "cluster.local",
		Services: []netip.Prefix{netip.MustParsePrefix("10.96.0.0/16")},
	}
}

func says(t *testing.T, what string, err error, want string) {
	t.Helper()
	if (err == nil) != (want == "") || !strings.Contains(fmt.Sprint(err), want) {
		t.Errorf("%s: got %v, want %q", what, err, want)
	}
}

func TestReservedNames(t *testing.T) {
	for host, want := range map[string]string{
		"api.lab": "API server's", "eu.api.example.com": "API server's", "10.77.0.10": "API server's",
		"10.96.3.4": "Service's", "a.b.svc": "Service's", "a.b.svc.cluster.local": "Service's",
		"1-2-3-4.b.pod.cluster.local": "pod's", "m2.lab": "master's", "*.example.com": "no one", "a.b.": "no one",
		"127.0.0.2": "no one", "169.254.169.254": "no one", "node": "", "svc": "", "10.77.0.11": "", "fd00::1": "",
	} {
		says(t, host, checkReserved(settings(), []string{"node", host}), want)
	}
}

func TestTheNamesOfANodeThatJoinedByToken(t *testing.T) {
	newNode := controllertest.NewNode
	master := newNode("m", false, "10.0.0.4")
	master.Labels[kube.ControlPlane] = ""
	all := map[string]*corev1.Node{
		"up": newNode("up", true, "10.0.0.2"), "down.a.b": newNode("down.a.b", false, "10.0.0.3"), "m": master,
	}
	for host, want := range map[string]string{
		"node.lab": "", "node": "", "10.0.0.1": "", "ec2-1-2-3-4.compute.amazonaws.com": "", "10.0.0.3": "",
		"10.0.0.2": "the node up's", "10.0.0.4": "the node m's", "down.a.b": "the node down.a.b's",
		"web.shop": "Service's",
	} {
		says(t, host, checkAgainstNodes([]string{host}, newNode("node.lab", true, host), all), want)
	}
	says(t, "unclaimed", checkAgainstNodes([]string{"10.0.0.9"}, newNode("node", true), all), "not among")
	says(t, "a master", checkAgainstNodes([]string{"10.0.0.4"}, master, all), "is a master")
}
