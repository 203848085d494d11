package workload

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"nodeagent/internal/api"
	"nodeagent/internal/plan"
)

var now = time.Date(2027, 3, 1, 12, 0, 0, 0, time.UTC)

func ago(d time.Duration) metav1.Time { return metav1.NewTime(now.Add(-d)) }

// healthy returns a node on which everything works. Its first pod is an application, and its second the probe.
func healthy() Facts {
	node := &corev1.Node{Status: corev1.NodeStatus{
		Conditions: []corev1.NodeCondition{
			{Type: corev1.NodeReady, Status: "True"}, {Type: corev1.NodeDiskPressure, Status: "False"},
			{Type: "KernelDeadlock", Status: "False"}, {Type: api.ConditionType, Status: "False"},
		},
		Allocatable: corev1.ResourceList{
			"pods": resource.MustParse("110"), "cpu": resource.MustParse("1930m"), "memory": resource.MustParse("4Gi"),
		},
	}}
	app := corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web", UID: "1"},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "server"}}},
		Status: corev1.PodStatus{
			Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: "True"}},
			ContainerStatuses: []corev1.ContainerStatus{{Name: "server", State: runningFor(time.Hour)}},
		},
	}
	probe := *app.DeepCopy()
	probe.Namespace, probe.Name, probe.UID = api.ProbeNamespace, "probe-1", "2"
	return Facts{
		Now: now, Node: node, Pods: []corev1.Pod{app, probe},
		Probe: &Probe{
			Status: api.ProbeStatus{
				ID: "1", Pod: "probe-1", Published: true, DNS: api.DNSUp,
				Peer: api.ProbePeer{Node: "other", IP: "10.0.2.2", Service: true, DNS: true},
			},
			Scheduled: true, Question: api.ProbeQuestion{DNS: true, PeerIP: "10.0.2.2"}, Answer: &api.ProbeAnswer{},
		},
		Addons: []Addon{{Name: "Deployment coredns", Generation: 3, Observed: 3, Wanted: 2, Ready: 2, Updated: 2}},
		Results: []Result{
			{Check: plan.CheckURLs, Subject: "http://a/", Status: Passed}, PullResult("r.test/a@sha256:1", nil),
		},
	}
}

func runningFor(d time.Duration) corev1.ContainerState {
	return corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: ago(d)}}
}

type edit = func(*Facts)

func all(edits ...edit) edit {
	return func(f *Facts) {
		for _, e := range edits {
			e(f)
		}
	}
}

func nodeCondition(i int, status corev1.ConditionStatus) edit {
	return func(f *Facts) { f.Node.Status.Conditions[i].Status = status }
}

func withAllocatable(name corev1.ResourceName, amount string) edit {
	return func(f *Facts) { f.Node.Status.Allocatable[name] = resource.MustParse(amount) }
}

func ended(reason, message string, conditions ...corev1.PodCondition) edit {
	return func(f *Facts) {
		f.Pods[0].Status = corev1.PodStatus{
			Phase: corev1.PodFailed, Reason: reason, Message: message, Conditions: conditions,
		}
	}
}

func unreadyFor(d time.Duration) edit {
	return func(f *Facts) {
		f.Pods[0].Status.Conditions[0].Status, f.Pods[0].Status.Conditions[0].LastTransitionTime = "False", ago(d)
	}
}

func container(restarts int32, state corev1.ContainerState) edit {
	return func(f *Facts) {
		c := &f.Pods[0].Status.ContainerStatuses[0]
		c.RestartCount, c.State = restarts, state
	}
}

// sidecar adds a container that has restarted once.
func sidecar(f *Facts) {
	status := &f.Pods[0].Status
	status.ContainerStatuses = append(status.ContainerStatuses,
		corev1.ContainerStatus{Name: "sidecar", RestartCount: 1, State: runningFor(0)})
}

func addon(a Addon) edit {
	a.Name = "Deployment coredns"
	return func(f *Facts) { f.Addons[0] = a }
}

func pullError(text string) edit {
	return func(f *Facts) { f.Results[1] = PullResult("r.test/a@sha256:1", errors.New(text)) }
}

func nothing(*Facts)           {}
func master(f *Facts)          { f.Master = true }
func unanswered(f *Facts)      { f.Probe.Answer = nil }
func unscheduled(f *Facts)     { f.Pods, f.Probe.Scheduled, f.Probe.Answer = f.Pods[:1], false, nil }
func noController(f *Facts)    { unscheduled(f); f.Probe.Status = api.ProbeStatus{} }
func noNames(f *Facts)         { f.Probe.Answer.DNS = "no such host" }
func noService(f *Facts)       { f.Probe.Answer.Service = "10.96.0.7 does not answer" }
func noRoute(f *Facts)         { f.Probe.Answer.Peer = "10.0.2.2 does not answer" }
func noEndpoint(f *Facts)      { noService(f); f.Probe.Status.Published = false }
func dnsDown(f *Facts)         { noNames(f); f.Probe.Status.DNS = api.DNSDown }
func dnsAbsent(f *Facts)       { f.Probe.Status.DNS, f.Probe.Question.DNS = api.DNSAbsent, false }
func peerLacksDNS(f *Facts)    { f.Probe.Status.Peer.DNS = false }
func peerChanged(f *Facts)     { f.Probe.Status.Peer.Changed = true }
func apiDown(f *Facts)         { f.Err, f.Node, f.Pods = errors.New("connection refused"), nil, nil }
func urlDown(f *Facts)         { f.Results[0].Status, f.Results[0].Saw = Failing, "http://a/: 503" }
func probeNotRunning(f *Facts) { f.Probe.Status.Peer.IP, f.Probe.Question.PeerIP = "", "" }

var (
	full    = all(withAllocatable("pods", "1"), unscheduled)
	evicted = ended("Evicted", "The node was low on resource: memory.",
		corev1.PodCondition{Type: corev1.DisruptionTarget, Reason: corev1.PodReasonTerminationByKubelet})
	crashed = corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{
		ExitCode: 137, Reason: "OOMKilled", Message: "the password is hunter2",
	}}
)

type comparison struct {
	name          string
	before, after edit
	status        Status
	// says is how the verdict's text starts after "the check ".
	says string
}

func compare(t *testing.T, cases []comparison) {
	t.Helper()
	for _, c := range cases {
		before, after := healthy(), healthy()
		c.before(&before)
		c.after(&after)
		v := Judge(NewBaseline(before, nil, !before.Master), after)
		text := strings.TrimPrefix(v.String(), "the check ")
		if v.Status != c.status || !strings.HasPrefix(text, c.says) || strings.Contains(text, "hunter2") {
			t.Errorf("%s: got status %d, %q; want %d, %q", c.name, v.Status, text, c.status, c.says)
		}
	}
}

func TestTheNode(t *testing.T) {
	compare(t, []comparison{
		{"nothing changes", nothing, nothing, Passed, ""},
		{"pressure", nothing, nodeCondition(1, "True"), Failed, "conditions failed: the Node's condition DiskPressure"},
		{"pressure as before", nodeCondition(1, "True"), nodeCondition(1, "True"), Passed, ""},
		{"pressure ends", nodeCondition(1, "True"), nothing, Passed, ""},
		{"NotReady", nothing, nodeCondition(0, "False"), Failing, "conditions failed: the Node's condition Ready"},
		{"another tool's condition", nothing, nodeCondition(2, "True"), Failing, "conditions failed"},
		{"the worst condition", nothing, all(nodeCondition(1, "True"), nodeCondition(2, "True")), Failed, "conditions"},
		{"the agent's own condition", nothing, nodeCondition(3, "True"), Passed, ""},
		{"not heard from", nothing, nodeCondition(1, "Unknown"), Inconclusive, "conditions is inconclusive"},
		{"fewer pods", nothing, withAllocatable("pods", "11"), Passed, ""},
		{
			"one pod",
			nothing,
			withAllocatable("pods", "1"),
			Failing,
			"capacity failed: the Node's allocatable pods fell",
		},
		{"half a core", nothing, withAllocatable("cpu", "500m"), Passed, ""},
		{"no CPU", nothing, withAllocatable("cpu", "100m"), Failing, "capacity failed: the Node's allocatable cpu"},
		{"no memory", nothing, withAllocatable("memory", "100Mi"), Failing, "capacity failed"},
		{
			"no room",
			withAllocatable("pods", "2"),
			full,
			Failing,
			"capacity failed: the Node allows 1 pods instead of 2",
		},
		{"full as before", full, full, Passed, ""},
		{"filled by workloads", withAllocatable("pods", "1"), full, Passed, ""},
		{"the API is down", nothing, apiDown, Inconclusive, "pods is inconclusive: cannot read the Node"},
		{"the API was down", apiDown, noNames, Failing, "dns failed"},
	})
}

func TestPods(t *testing.T) {
	backOff := corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff", Message: "10s"}}
	slowProbe := func(f *Facts) {
		f.Pods[0].Spec.Containers[0].ReadinessProbe = &corev1.Probe{PeriodSeconds: 30, SuccessThreshold: 2}
	}
	deleted := func(f *Facts) { f.Pods[0].DeletionTimestamp = new(ago(0)) }
	gate := func(f *Facts) {
		f.Pods[0].Status.Conditions = append(f.Pods[0].Status.Conditions,
			corev1.PodCondition{Type: corev1.ContainersReady, Status: "True"})
	}
	powerCut := func(f *Facts) {
		ended := &corev1.ContainerStateTerminated{ExitCode: 255, Reason: "Unknown"}
		f.Pods[0].Status.ContainerStatuses[0].LastTerminationState.Terminated = ended
	}
	system := func(f *Facts) { f.Pods[0].Namespace = "kube-system" }
	young, unready := container(0, runningFor(time.Second)), unreadyFor(time.Minute)
	compare(t, []comparison{
		{"evicted", nothing, evicted, Failed, "pods failed: the kubelet ended the pod shop/web (Evicted): The node"},
		{"evicted when young", young, evicted, Failed, "pods failed"},
		{"evicted and being replaced", nothing, all(evicted, deleted), Failed, "pods failed"},
		{"rejected under pressure", nothing, ended("Evicted", "Pod was rejected: DiskPressure"), Failed, "pods"},
		{"rejected", nothing, ended("SysctlForbidden", "no"), Failed, "pods failed: the kubelet ended"},
		{"no room", nothing, ended("OutOfcpu", "no"), Failed, "capacity failed: the kubelet rejected the pod shop/web"},
		{"over its own limit", nothing, ended("Evicted", "Pod ephemeral local storage usage exceeds"), Passed, ""},
		{"a job fails", nothing, ended("", ""), Passed, ""},
		{"a job's deadline", nothing, ended("DeadlineExceeded", ""), Passed, ""},
		{"a Deployment rolls", nothing, all(unready, deleted), Passed, ""},
		{"it has rolled", nothing, func(f *Facts) { f.Pods[0].UID = "3"; unready(f) }, Passed, ""},
		{"one restart", nothing, container(1, runningFor(time.Second)), Passed, ""},
		{"crashing", nothing, container(2, crashed), Failed,
			"pods failed: the pod shop/web has restarted 2 times: its container server ended with status 137 (OOMK"},
		{"a restart of each container", nothing, all(container(1, runningFor(0)), sidecar), Passed, ""},
		{"crashing beside a sidecar", nothing, all(container(2, crashed), sidecar), Failed,
			"pods failed: the pod shop/web has restarted 3 times"},
		{"two power cuts", nothing, all(container(2, runningFor(0)), powerCut), Passed, ""},
		{"old restarts", container(5, runningFor(time.Hour)), container(6, runningFor(0)), Passed, ""},
		{"crashing again", container(5, runningFor(time.Hour)), container(7, crashed), Failed, "pods failed"},
		{"was between two crashes", container(5, runningFor(time.Minute)), container(7, crashed), Passed, ""},
		{"had only just started", young, container(2, crashed), Passed, ""},
		{"had run for a minute", container(0, runningFor(time.Minute)), container(2, crashed), Failed, "pods failed"},
		{"was not Ready", unready, container(2, crashed), Passed, ""},
		{"unready", nothing, unready, Failing, "pods failed: the pod shop/web is no longer Ready"},
		{"backs off", nothing, all(unreadyFor(0), container(1, backOff)), Failing,
			"pods failed: the pod shop/web is no longer Ready: CrashLoopBackOff: 10s"},
		{"not probed again yet", nothing, all(unready, slowProbe), Inconclusive, "pods is inconclusive"},
		{"probed in vain", nothing, all(unreadyFor(71*time.Second), slowProbe), Failing, "pods failed"},
		{"a load balancer's gate", nothing, all(unready, gate), Passed, ""},
		{"unready while DNS is down", nothing, all(unready, dnsDown), Inconclusive, "pods is inconclusive"},
		{"evicted while DNS is down", nothing, all(evicted, dnsDown), Failed, "pods failed"},
		{"DNS's own pod", system, all(system, unready, dnsDown), Failing, "pods failed"},
	})
}

func TestTheProbePod(t *testing.T) {
	refused := func(f *Facts) { unscheduled(f); f.Probe.Status.Error = "a webhook denied it" }
	reconnecting := func(f *Facts) { f.Reconnecting = true }
	rejected := func(f *Facts) {
		noController(f)
		f.Probe.Ended = &corev1.Pod{Status: corev1.PodStatus{Reason: "Evicted", Message: "DiskPressure"}}
	}
	compare(t, []comparison{
		{"no image", nothing, all(noController, func(f *Facts) { f.Probe.ImageErr = errors.New("disk full") }),
			Failing, "new-pod failed: cannot make the probe pod's image: disk full"},
		{"no request", nothing, all(noController, func(f *Facts) { f.Probe.RequestErr = errors.New("403") }),
			Inconclusive, "new-pod is inconclusive: cannot ask"},
		{"no controller", nothing, noController, Inconclusive, "new-pod is inconclusive: nodeagent-controller"},
		{"no controller before", noController, noService, Failing, "service failed"},
		{"refused", nothing, refused, Inconclusive, "new-pod is inconclusive: the controller cannot create"},
		{"refused on a master", master, all(master, refused), Failing, "scheduler failed: the controller cannot"},
		{"no scheduler", nothing, unscheduled, Inconclusive, "new-pod is inconclusive: the scheduler"},
		{"no scheduler on a master", master, all(master, unscheduled), Failing, "scheduler failed"},
		{"a master's had none", all(master, unscheduled), all(master, unscheduled), Passed, ""},
		{"unschedulable", nothing, all(unscheduled, func(f *Facts) { f.Probe.Status.Unschedulable = "0/3" }),
			Failing, "new-pod failed: a new pod cannot be scheduled on this node: 0/3"},
		{"does not start", nothing, unanswered, Failing, "new-pod failed: the kubelet does not start"},
		{"no sandbox", nothing, all(unanswered, func(f *Facts) { f.Probe.Status.Warning = "no CNI" }), Failing,
			"new-pod failed: the kubelet does not start a new pod: no CNI"},
		{"does not start after an outage", nothing, all(unanswered, reconnecting), Inconclusive,
			"new-pod is inconclusive: the API server has only just come back, and the kubelet does not start"},
		{"rejected after an outage", nothing, all(rejected, reconnecting), Failing,
			"new-pod failed: the kubelet ended"},
		{"starts nowhere", nothing, all(unanswered, probeNotRunning), Inconclusive, "new-pod is inconclusive: new"},
		{"never started elsewhere", probeNotRunning, all(unanswered, probeNotRunning), Failing, "new-pod failed"},
		{"did not start before", unanswered, all(noNames, noService), Passed, ""},
		{"rejected", nothing, rejected, Failing, "new-pod failed: the kubelet ended a new pod (Evicted): DiskPressure"},
		{"crashes", nothing, all(unanswered, func(f *Facts) { f.Pods[1].Status.ContainerStatuses[0].State = crashed }),
			Failing, "new-pod failed: a new pod does not run: its container"},
		{"unreachable", nothing, all(unanswered, func(f *Facts) { f.Probe.AskErr = errors.New("no route") }),
			Failing, "new-pod failed: the host cannot reach a new pod: no route"},
		{"AlwaysPullImages", nothing,
			all(unanswered, func(f *Facts) { f.Pods[1].Spec.Containers[0].ImagePullPolicy = "Always" }), Passed, ""},

		{"no Service", nothing, noService, Failing, "service failed: a new pod cannot reach a new Service: 10.96.0.7"},
		{"no Service before", noService, noService, Passed, ""},
		{"no Service anywhere", nothing, all(noService, func(f *Facts) { f.Probe.Status.Peer.Service = false }),
			Inconclusive, "service is inconclusive: new Services do not work on other either"},
		{"no Service after an outage", nothing, all(noService, reconnecting),
			Inconclusive, "service is inconclusive: the API server has only just come back, and a new pod cannot"},
		{"no endpoint", nothing, noEndpoint, Inconclusive, "service is inconclusive: the controller manager"},
		{"no endpoint on a master", master, all(master, noEndpoint), Failing, "service failed: the controller manager"},

		{"no names", nothing, noNames, Failing, "dns failed: a new pod cannot resolve a Service's name: no such host"},
		{"no names after an outage", nothing, all(noNames, reconnecting), Inconclusive,
			"dns is inconclusive: the API server has only just come back, and a new pod cannot resolve"},
		{"no names before", noNames, noNames, Passed, ""},
		{"DNS goes down", nothing, dnsDown, Inconclusive, "dns is inconclusive: the Service kube-system/kube-dns"},
		{"DNS stays down", dnsDown, dnsDown, Inconclusive, "dns is inconclusive"},
		{"DNS stays down for a master", all(master, dnsDown), all(master, dnsDown), Passed, ""},
		{"DNS is back, but not here", dnsDown, noNames, Failing, "dns failed"},
		{"no names anywhere", nothing, all(noNames, peerLacksDNS), Inconclusive, "dns is inconclusive: DNS does not"},
		{"the other node has the change", nothing, all(noNames, peerLacksDNS, peerChanged), Failing, "dns failed"},
		{"the cluster has no DNS", dnsAbsent, dnsAbsent, Passed, ""},
		{"the masters remove DNS", nothing, dnsAbsent, Passed, ""},
		{"this master removes DNS", master, all(master, dnsAbsent), Failing, "dns failed: the Service"},

		{"no route", nothing, noRoute, Failing, "pod-network failed: a new pod cannot reach a pod on other"},
		{"no route before", noRoute, noRoute, Passed, ""},
		{"the other pod does not run", nothing, probeNotRunning, Inconclusive, "pod-network is inconclusive"},
		{"it did not run before", probeNotRunning, noRoute, Passed, ""},
		{"no route to a third node", nothing, all(noRoute, func(f *Facts) { f.Probe.Status.Peer.Node = "third" }),
			Inconclusive, "pod-network is inconclusive: a pod on third"},
		{"no other node", nothing, all(probeNotRunning, func(f *Facts) { f.Probe.Status.Peer.Node = "" }), Passed, ""},
	})
}

func TestRequestsAndAddons(t *testing.T) {
	compare(t, []comparison{
		{"a URL", nothing, urlDown, Failing, "urls failed: http://a/: 503"},
		{"a URL that was down", urlDown, urlDown, Passed, ""},
		{"a wrong password", nothing, pullError(`resolving "r.test/a@sha256:1": 401 Unauthorized`), Failing,
			`pull failed: cannot pull r.test/a: resolving "r.test/a": 401`},
		{"it needs a pull secret", pullError("401 Unauthorized"), pullError("401 Unauthorized"), Passed, ""},
		{"the registry goes down", nothing, pullError("503 Service Unavailable"), Inconclusive, "pull is"},
		{"it was throttling", pullError("429 Too Many Requests"), pullError("401 Unauthorized"), Passed, ""},

		{"it rolls", nothing, addon(Addon{Generation: 4, Observed: 4, Wanted: 2, Ready: 2, Updated: 2}), Passed, ""},
		{"it is scaled down", nothing, addon(Addon{Generation: 4, Observed: 4, Wanted: 1, Ready: 1}), Passed, ""},
		{"it is well on its way", nothing,
			addon(Addon{Generation: 4, Observed: 4, Wanted: 90, Ready: 89, Updated: 2, Outdated: 88}), Passed, ""},
		{"it has not begun", nothing, addon(Addon{Generation: 4, Observed: 3, Wanted: 2, Ready: 2, Updated: 2}),
			Failing, "add-ons failed: the Deployment coredns does not finish its update"},
		{"its new pods fail", nothing,
			addon(Addon{Generation: 4, Observed: 4, Wanted: 2, Ready: 1, Updated: 2, Outdated: 1}), Failing, "add-ons"},
		{"its only pod fails", nothing, addon(Addon{Generation: 4, Observed: 4, Wanted: 1, Updated: 1}),
			Failing, "add-ons"},
		{"it loses a node", nothing, addon(Addon{Generation: 3, Observed: 3, Wanted: 2, Ready: 1}), Passed, ""},
		{"it loses all", nothing, addon(Addon{Generation: 3, Observed: 3, Wanted: 2}), Inconclusive, "add-ons is"},
		{"never ready", addon(Addon{Generation: 3, Wanted: 2}), addon(Addon{Generation: 4, Wanted: 2}), Passed, ""},
	})
}

func TestAWaiverCoversOnlyItsChecks(t *testing.T) {
	baseline := NewBaseline(healthy(), plan.Checks{Waiver: "march:capacity,dns"}.Waived(), true)
	after := healthy()
	all(ended("OutOfpods", ""), withAllocatable("pods", "5"), noNames)(&after)
	if v := Judge(baseline, after); v.Status != Passed {
		t.Errorf("got %s", v)
	}
	evicted(&after)
	if v := Judge(baseline, after); v.Check != plan.CheckPods || v.Status != Failed {
		t.Errorf("got %+v", v)
	}
}

func TestAFullNodeProvesNothing(t *testing.T) {
	crowded := healthy()
	full(&crowded)
	roomy := NewBaseline(healthy(), nil, true)
	got := []bool{
		Judge(roomy, healthy()).Unproven, Judge(roomy, crowded).Unproven,
		Judge(NewBaseline(crowded, nil, true), healthy()).Unproven,
	}
	if !slices.Equal(got, []bool{false, true, true}) {
		t.Errorf("got %v", got)
	}
}

func TestASurveyWaitsOnlyForWhatTakesTime(t *testing.T) {
	for i, c := range []struct {
		edit     edit
		status   Status
		progress int
		starting bool
	}{
		{urlDown, Passed, 10, false}, {noRoute, Failing, 9, false}, {dnsDown, Inconclusive, 9, false},
		{noNames, Failing, 9, true}, {all(noRoute, noEndpoint), Failing, 7, true},
		{probeNotRunning, Inconclusive, 8, true}, {unanswered, Failing, 6, true},
		{unscheduled, Inconclusive, 5, true}, {noController, Inconclusive, 0, true},
	} {
		f := healthy()
		c.edit(&f)
		if v, starting := Survey(f); v.Status != c.status || v.Progress != c.progress || starting != c.starting {
			t.Errorf("case %d: got %d, %d, %t", i, v.Status, v.Progress, starting)
		}
	}
}

func TestImagesToPull(t *testing.T) {
	got := ImagesToPull(strings.Fields(`a.test/4@sha256:1 a.test/1@sha256:1 a.test/1@sha256:2 a.test/2@sha256:1
		a.test/3@sha256:1 b.test:5000/x/y@sha256:1 docker.io/library/import-2027-03-01@sha256:1`))
	want := strings.Fields("a.test/1@sha256:1 a.test/2@sha256:1 a.test/3@sha256:1 b.test:5000/x/y@sha256:1")
	if !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestAffectsPulls(t *testing.T) {
	p := &plan.Plan{Units: []plan.Unit{{Name: plan.Containerd, Roots: []string{plan.ContainerdConfig}}}}
	for path, want := range map[string]bool{
		plan.ContainerdConfig: true, "/etc/containerd/certs.d/a.test/hosts.toml": true,
		"/etc/containerd/certs.d/a.test/ca.pem": true, plan.KubeletConfig: false,
		"/etc/containerd/certs.d/a.test/client.pem": true,
	} {
		if AffectsPulls(p, []string{path}) != want {
			t.Errorf("%s: want %t", path, want)
		}
	}
}
