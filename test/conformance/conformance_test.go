// Package conformance_test runs Kubernetes' own suite, unchanged, against a
// cluster in the lab that cluster new and the agent made with their defaults.
package conformance_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"nodeagent/internal/config/settings"
	"nodeagent/test/lab"
	"nodeagent/test/tools"
)

func TestMain(m *testing.M) {
	lab.Init()
	if os.Getenv("CONFORMANCE") == "" {
		fmt.Println("skipped the conformance suite, which is slow; make conformance runs it")
		return
	}
	m.Run()
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func defaultOf(variable string) string {
	for _, group := range settings.Table() {
		if i := slices.IndexFunc(group.Rows, func(row settings.Row) bool { return row.Name == variable }); i >= 0 {
			return group.Rows[i].Default
		}
	}
	return ""
}

// upCluster returns the master of a cluster with two nodes, which pull from a URL.
func upCluster(t *testing.T, l *lab.Lab, registryURL string) *lab.Host {
	docs, files := must(l.NewCluster()), lab.Mirror(registryHost, registryURL)
	var hosts []*lab.Host
	for _, spec := range []lab.Spec{
		{Name: "master", UserData: docs.Master}, {Name: "one", UserData: docs.Node}, {Name: "two", UserData: docs.Node},
	} {
		spec.Files, spec.Daemon = files, true
		hosts = append(hosts, must(l.Launch(spec)))
		must(0, hosts[len(hosts)-1].Boot())
	}
	master := hosts[0]
	must(0, master.RouteAllocated(hosts...))
	must(master.Kubectl("-n", "kube-system", "rollout", "status", "deployment/coredns", "--timeout=5m"))
	// The first node was alone for a while, and must not have both.
	nodes := strings.Fields(must(master.Kubectl("-n", "kube-system", "get", "pods", "-l", "k8s-app=kube-dns",
		"-o", "jsonpath={.items[*].spec.nodeName}")))
	if slices.Sort(nodes); !slices.Equal(nodes, []string{"one", "two"}) {
		t.Errorf("CoreDNS runs on %v", nodes)
	}
	return master
}

// TestConformance runs the tests that FOCUS matches, or all. REPORT may name a file for Ginkgo's JSON.
func TestConformance(t *testing.T) {
	ctx := t.Context()
	programs := must(tools.Conformance(ctx, tools.Current))
	images := strings.Fields(must(tools.Run(ctx, programs+"/e2e.test", "--list-images")))
	registry := newRegistry(layers(ctx, programs), append(images, defaultOf("COREDNS_IMAGE")))
	registry.Missing = func(name string) { fmt.Println("the registry has no stand-in for", name) }

	image := must(lab.Bake(ctx))
	defer image.Close()
	l := must(lab.New(ctx, image))
	defer l.Close()
	master := upCluster(t, l, must(l.Serve(registry)))
	must(tools.Run(ctx, "cp", programs+"/e2e.test", programs+"/ginkgo", master.Path("/root")))

	suite := master.Command(ctx, "/root/ginkgo", "--procs=7", "--timeout=4h", "--no-color", "--silence-skips",
		"--label-filter=Conformance", "--focus="+os.Getenv("FOCUS")+".*", "--json-report=report.json",
		"--output-dir=/root", "/root/e2e.test", "--", "--provider=skeleton", "--disable-log-dump")
	suite.Stdout, suite.Stderr = os.Stdout, os.Stderr
	err := suite.Run()
	report := must(os.ReadFile(master.Path("/root/report.json")))
	must(0, os.WriteFile(cmp.Or(os.Getenv("REPORT"), os.DevNull), report, 0o644))
	if judge(t, report); err != nil {
		t.Error(err)
	}
	for _, h := range l.Hosts() {
		if said, status := h.Agent("status", "--json"); status != 0 || !strings.Contains(said, `"generation": 1,`) {
			t.Errorf("%s is not as it booted:\n%s", h.Name, said)
		}
	}
}

// judge counts a test that the suite has skipped as one that has not passed.
func judge(t *testing.T, report []byte) {
	var suites []struct {
		SpecReports []struct {
			ContainerHierarchyTexts []string
			LeafNodeText, State     string
		}
	}
	must(0, json.Unmarshal(report, &suites))
	focus, passed, all := regexp.MustCompile(os.Getenv("FOCUS")), 0, 0
	for _, spec := range suites[0].SpecReports {
		name := strings.Join(append(spec.ContainerHierarchyTexts, spec.LeafNodeText), " ")
		if !strings.Contains(name, "[Conformance]") || !focus.MatchString(name) {
			continue
		}
		all++
		if spec.State == "passed" {
			passed++
		} else {
			t.Errorf("%s: %s", spec.State, name)
		}
	}
	if t.Logf("%d of %d conformance tests passed on Kubernetes %s", passed, all, tools.Current); all == 0 {
		t.Error("no test was run")
	}
}
