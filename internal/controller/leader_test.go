package controller

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"nodeagent/internal/cloud"
	"nodeagent/internal/config/kube"
	"nodeagent/internal/kube/kubeapi"
	"nodeagent/internal/plan"
	"nodeagent/test/fakecloud"
)

func nodeOf(name, ready string, addresses ...string) (n kubeapi.Node) {
	n.Metadata = kubeapi.Meta{Name: name, Labels: map[string]string{}, Annotations: map[string]string{}}
	n.Status.Conditions = []kubeapi.Condition{{Type: "Ready", Status: ready}}
	for _, address := range addresses {
		n.Status.Addresses = append(n.Status.Addresses, struct{ Type, Address string }{"InternalIP", address})
	}
	return n
}

func says(t *testing.T, what string, err error, want string) {
	t.Helper()
	if (err == nil) != (want == "") || !strings.Contains(fmt.Sprint(err), want) {
		t.Errorf("%s: got %v, want %q", what, err, want)
	}
}

func TestWhatNoKubeletServesAs(t *testing.T) {
	onCloud(t, fakecloud.GCE, func(w *world) {
		for host, want := range map[string]string{
			"api.lab": "API server's", "eu.api.example.com": "API server's", "10.77.0.10": "API server's",
			"10.96.3.4": "Service's", "a.b.svc": "Service's", "a.b.svc.cluster.local": "Service's",
			"1-2-3-4.b.pod.cluster.local": "pod's", "m2.lab": "master's", "*.example.com": "no one", "a.b.": "no one",
			"127.0.0.2": "no one", "169.254.169.254": "no one", "node": "", "svc": "", "10.77.0.11": "", "fd00::1": "",
		} {
			says(t, host, w.checkReserved([]string{"node", host}), want)
		}
	})
}

func TestWhatAVMServesAs(t *testing.T) {
	onEachCloud(t, func(w *world) {
		v := w.launch("node")
		caller, err := w.identify(w.Context(), w.seal(v, v.request()), v.request())
		w.must(err)
		check := func(hosts ...string) error {
			return checkAgainstVM(hosts, caller.Ref, w.vms.find(w.Context(), caller.ProviderID))
		}
		says(t, "its own", check(v.name(), v.Data().IP, v.Data().PublicIP()), "")
		says(t, "another address", check(v.name(), "10.78.0.1"), "not its VM's")
		says(t, "another name", check(v.name()+".example.com"), "not its VM's")
		w.account.SetFault(fakecloud.Throttle)
		if err := check(v.name()); err == nil || errors.As(err, new(*cloud.Refusal)) {
			w.Errorf("in an outage: %v", err)
		}
		w.account.SetFault(nil)
		v.Update(func(d *fakecloud.Data) { d.State = fakecloud.Deleted })
		says(t, "a stolen key", check(v.name()), "is gone")
	})
}

func TestWhatATokensNodeServesAs(t *testing.T) {
	master := nodeOf("m", "Unknown", "10.0.0.4")
	master.Metadata.Labels[kube.ControlPlane] = ""
	all := map[string]kubeapi.Node{
		"up": nodeOf("up", "True", "10.0.0.2"), "down.a.b": nodeOf("down.a.b", "Unknown", "10.0.0.3"), "m": master,
	}
	for host, want := range map[string]string{
		"node.lab": "", "node": "", "10.0.0.1": "", "ec2-1-2-3-4.compute.amazonaws.com": "", "10.0.0.3": "",
		"10.0.0.2": "the node up's", "10.0.0.4": "the node m's", "down.a.b": "the node down.a.b's",
		"web.shop": "Service's",
	} {
		says(t, host, checkAgainstNodes([]string{host}, nodeOf("node.lab", "True", host), all), want)
	}
	says(t, "unclaimed", checkAgainstNodes([]string{"10.0.0.9"}, nodeOf("node", "True"), all), "not among")
}

func TestWhoHoldsVerificationBack(t *testing.T) {
	foreign, silent := &tls.CertificateVerificationError{}, errors.New("no route")
	stopped := cloud.Found{VM: cloud.VM{Ref: cloud.Ref{ID: "1"}, State: "stopped"}}
	for i, c := range []struct {
		ready    string
		switched bool
		dialled  error
		found    cloud.Found
		want     string
	}{
		{"True", false, nil, stopped, ""},
		{"True", false, foreign, stopped, "lacks"},
		{"True", true, silent, stopped, "no certificate yet"},
		{"Unknown", true, silent, stopped, ""},
		{"Unknown", false, silent, stopped, "is stopped"},
		{"Unknown", false, silent, cloud.Found{}, ""},
		{"Unknown", false, silent, cloud.Found{Err: cloud.NotOurs("")}, "not known to be gone"},
	} {
		node := nodeOf("node", c.ready)
		node.Metadata.Annotations[plan.DependenciesAnnotation] = fmt.Sprintf(`{"servingCert": %t}`, c.switched)
		got := holdsBack(node, c.dialled, func() cloud.Found { return c.found })
		if (got == "") != (c.want == "") || !strings.Contains(got, c.want) {
			t.Errorf("case %d: got %q, want %q", i, got, c.want)
		}
	}
}

func TestRelabelling(t *testing.T) {
	c := &controller{}
	c.Identities = []plan.Identity{{Name: "listed", Labels: map[string]string{"a": "1", "b": ""}}}
	for _, row := range []struct {
		data  recordData
		has   map[string]string
		patch string
	}{
		{recordData{"i", "p", "listed", "a b"}, nil, `{"INSTANCE":"i","a":"1","b":""}`},
		{recordData{"i", "p", "listed", "a c"}, map[string]string{plan.InstanceLabel: "i", "a": "2", "c": "", "d": ""},
			`{"a":"1","b":"","c":null}`},
		{recordData{"i", "p", "gone", "a"}, map[string]string{plan.InstanceLabel: "i", "a": "1"}, `{"a":null}`},
		{recordData{"i", "another's", "listed", "a b"}, nil, `{}`},
		{recordData{}, map[string]string{plan.InstanceLabel: "i", "a": "1"}, `{"INSTANCE":null}`},
	} {
		var node kubeapi.Node
		node.Spec.ProviderID, node.Metadata.Labels = "p", row.has
		patch, _ := c.relabelling(node, record{Data: row.data})
		var want map[string]any
		_ = json.Unmarshal([]byte(strings.Replace(row.patch, "INSTANCE", plan.InstanceLabel, 1)), &want)
		if fmt.Sprint(patch) != fmt.Sprint(want) {
			t.Errorf("%v on %v: got %v, want %v", row.data, row.has, patch, want)
		}
	}
}

func TestTheLeaseIsTakenOnlyOnceItLapses(t *testing.T) {
	onCloud(t, fakecloud.GCE, func(w *world) {
		heldByAnother := func(version int) {
			w.server.mu.Lock()
			defer w.server.mu.Unlock()
			w.server.objects[leases+"/"+leaseName] = fmt.Sprintf(
				`{"metadata": {"resourceVersion": "%d"}, "spec": {"holderIdentity": "m2"}}`, version)
		}
		var leading atomic.Bool
		heldByAnother(0)
		go w.campaign(w.Context(), func(ctx context.Context) {
			leading.Store(true)
			<-ctx.Done()
			leading.Store(false)
		})
		for i, step := range []struct {
			after time.Duration
			leads bool
		}{{10 * time.Second, false}, {10 * time.Second, false}, {20 * time.Second, true}, {4 * time.Second, false}} {
			time.Sleep(step.after)
			if leading.Load() != step.leads || !w.ready.Load() {
				w.Errorf("step %d: leading is %t", i, leading.Load())
			}
			heldByAnother(i + 1)
		}
	})
}

func TestRecordsGoWithTheirNodeAndTheirVM(t *testing.T) {
	onCloud(t, fakecloud.GCE, func(w *world) {
		nodes := kubeapi.NewMirror(func(n kubeapi.Node) string { return n.Metadata.Name })
		records := kubeapi.NewMirror(func(r record) string { return r.Metadata.Name })
		kept := nodeOf("kept", "Unknown")
		kept.Spec.ProviderID = "gce://orchard/us-test1-b/kept"
		nodes.Set([]kubeapi.Node{kept, nodeOf("gone", "True")})
		var all []record
		id := fmt.Sprint(w.launch("off").Data().NumericID())
		for _, name := range []string{"kept", "off", "gone"} {
			data := recordData{Instance: id, ProviderID: "gce://orchard/us-test1-b/" + name}
			all = append(all, record{Metadata: kubeapi.Meta{Name: name}, Data: data})
		}
		records.Set(all)
		go w.keepRecords(w.Context(), nodes, records)
		w.account.SetFault(fakecloud.Throttle)
		time.Sleep(sweepInterval + time.Minute)
		w.account.SetFault(nil)
		time.Sleep(sweepInterval)
		w.server.mu.Lock()
		defer w.server.mu.Unlock()
		if got := w.written(); got != "DELETE "+recordsPath+"/gone" {
			w.Errorf("it wrote %s", got)
		}
	})
}
