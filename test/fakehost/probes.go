package fakehost

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"nodeagent/internal/api"
	"nodeagent/internal/plan"
	"nodeagent/test/fakeapi"
)

// These break something without crashing a program.
const (
	// WrongResolver in a kubelet's files keeps its pods from resolving names.
	WrongResolver = "192.0.2.53"
	// WrongPassword in containerd's files makes every pull fail.
	WrongPassword = "expired-password"
	// NoReplicaSets among the controller manager's flags turns that controller off.
	NoReplicaSets = "-replicaset"
	// OtherScheduler in the scheduler's files makes it ignore ordinary pods.
	OtherScheduler = "other-scheduler"
	// DropsPackets among the sysctls cuts a host's pods off from other hosts.
	DropsPackets = "net.ipv4.conf.all.rp_filter"
	// ClosedPort in kube-proxy's files makes every health check URL fail.
	ClosedPort = "192.0.2.0/30"
)

// Drops says which new connections between its pods and those of other hosts a host drops.
type Drops struct{ Out, In bool }

// SetDrops breaks or mends the host's pod network.
func (h *Host) SetDrops(d Drops) {
	defer h.lock()()
	h.drops = d
}

// BackOff keeps the host's kube-proxy from seeing new Services for a time, as after its watches have failed.
func (h *Host) BackOff(d time.Duration) {
	defer h.lock()()
	h.proxyReturns = time.Now().Add(d)
}

// reaches reports whether a pod on the host can connect to the pod at an address.
func (h *Host) reaches(ip string) bool {
	other, _ := h.cluster.podAt(ip)
	return other == h || (other != nil && other.unit(plan.Containerd).running() && !h.drops.Out && !other.drops.In &&
		!strings.Contains(h.read(plan.UserSysctls), DropsPackets))
}

// podAt returns the host and the name of the probe pod at an address. The host may be nil.
func (c *Cluster) podAt(ip string) (*Host, string) {
	host, pod, _ := strings.Cut(ip, "/")
	return c.byName(host + domain), pod
}

// pulledImage is the one image that every host has pulled.
const pulledImage = "registry.test/web@sha256:1"

// controlPlaneRuns reports whether a component works on any master, and has none of the words among its inputs.
func (c *Cluster) controlPlaneRuns(name string, words ...string) bool {
	return slices.ContainsFunc(c.masters(), func(h *Host) bool {
		u := h.unit(name)
		return u.well() && h.serves() &&
			!slices.ContainsFunc(words, func(word string) bool { return strings.Contains(u.inputs, word) })
	})
}

// runProbes does for the probes' namespace what the scheduler, the kubelets and the controller manager do.
func (c *Cluster) runProbes(d *Data) {
	for _, pod := range fakeapi.List[*corev1.Pod](d.Objects, api.ProbeNamespace) {
		terms := pod.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms
		h := c.byName(terms[0].MatchFields[0].Values[0] + domain)
		if h == nil {
			continue
		}
		pod = fakeapi.Copy(pod)
		if pod.Spec.NodeName == "" && c.controlPlaneRuns(plan.Scheduler, OtherScheduler) {
			h.schedule(d, pod)
		}
		if pod.Spec.NodeName != "" && h.unit(plan.Kubelet).well() {
			h.runProbePod(d, pod)
		}
		d.Objects.Put("kubelet", pod)
	}
	if !c.controlPlaneRuns(plan.ControllerManager) || time.Now().Before(c.LeaseEnds) {
		return
	}
	for _, slice := range fakeapi.List[*discoveryv1.EndpointSlice](d.Objects, api.ProbeNamespace) {
		if fakeapi.Get[*corev1.Service](d.Objects, api.ProbeNamespace, slice.Name) == nil {
			d.Objects.Remove(slice)
		}
	}
	for _, pod := range fakeapi.List[*corev1.Pod](d.Objects, api.ProbeNamespace) {
		d.publish(api.ProbeNamespace, pod.Name, pod.Status.PodIP != "")
		d.publish(metav1.NamespaceSystem, "kube-dns", !c.DNSDown)
	}
	c.observeSamples(d)
	runAddons(d)
}

func (h *Host) schedule(d *Data, pod *corev1.Pod) {
	pod.Status.Conditions = nil
	if len(h.runningPods(d)) < h.maxPods() {
		pod.Spec.NodeName = h.Name
	} else {
		pod.Status.Conditions = []corev1.PodCondition{
			{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Message: "1 Too many pods"},
		}
	}
}

// runProbePod gives a pod its host's name as its address.
func (h *Host) runProbePod(d *Data, pod *corev1.Pod) {
	var status corev1.ContainerStatus
	switch runtime := h.unit(plan.Containerd); {
	case !runtime.running() || strings.Contains(runtime.inputs, NoSuchImage):
		return
	case !h.hasProbeImage:
		status.State.Waiting = &corev1.ContainerStateWaiting{Reason: "ErrImageNeverPull", Message: "no image"}
	default:
		answer := h.answer(d, pod.Spec.Containers[0].Args[0])
		pod.Status.Phase, pod.Status.PodIP = corev1.PodRunning, h.Name+"/"+pod.Name
		status.State.Running, status.Started = &corev1.ContainerStateRunning{}, new(answer.Service == "")
		status.Ready = answer.Service == "" && answer.DNS == ""
	}
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{status}
}

// answer returns what a probe pod on the host finds. Its Service has the name of the pod that it selects.
func (h *Host) answer(d *Data, service string) (a api.ProbeAnswer) {
	published := fakeapi.Get[*discoveryv1.EndpointSlice](d.Objects, api.ProbeNamespace, service) != nil
	selected := fakeapi.Get[*corev1.Pod](d.Objects, api.ProbeNamespace, service)
	proxied := h.unit(plan.Proxy).well() && !time.Now().Before(h.proxyReturns)
	if !published || !proxied || selected == nil || !h.reaches(selected.Status.PodIP) {
		a.Service = "the Service does not answer"
	}
	if h.cluster.DNSDown || strings.Contains(h.unit(plan.Kubelet).inputs, WrongResolver) {
		a.DNS = "the resolver does not answer"
	}
	return a
}

// publish gives a Service a ready endpoint, or none.
func (d *Data) publish(namespace, service string, ready bool) {
	slice := &discoveryv1.EndpointSlice{Endpoints: []discoveryv1.Endpoint{{}}, ObjectMeta: metav1.ObjectMeta{
		Namespace: namespace, Name: service, Labels: map[string]string{discoveryv1.LabelServiceName: service},
	}}
	if exists := fakeapi.Get[*discoveryv1.EndpointSlice](d.Objects, namespace, service) != nil; ready && !exists {
		d.Objects.Put("kube-controller-manager", slice)
	} else if !ready && exists {
		d.Objects.Remove(slice)
	}
}

// observeSamples writes the status of the objects with which a master checks its controllers.
func (c *Cluster) observeSamples(d *Data) {
	observe(d, func(o *appsv1.Deployment) *int64 { return &o.Status.ObservedGeneration })
	observe(d, func(o *appsv1.StatefulSet) *int64 { return &o.Status.ObservedGeneration })
	observe(d, func(o *appsv1.DaemonSet) *int64 { return &o.Status.ObservedGeneration })
	if len(fakeapi.List[*appsv1.ReplicaSet](d.Objects, api.ProbeNamespace)) > 0 &&
		c.controlPlaneRuns(plan.ControllerManager, NoReplicaSets) {
		observe(d, func(o *appsv1.ReplicaSet) *int64 { return &o.Status.ObservedGeneration })
	}
	for _, job := range fakeapi.List[*batchv1.Job](d.Objects, api.ProbeNamespace) {
		if job = fakeapi.Copy(job); job.Status.Conditions == nil {
			job.Status.Conditions = []batchv1.JobCondition{{Type: batchv1.JobSuspended, Status: corev1.ConditionTrue}}
			d.Objects.Put("kube-controller-manager", job)
		}
	}
}

func observe[T fakeapi.Object](d *Data, observed func(T) *int64) {
	for _, object := range fakeapi.List[T](d.Objects, api.ProbeNamespace) {
		if *observed(object) == 0 {
			object = fakeapi.Copy(object)
			*observed(object) = 1
			d.Objects.Put("kube-controller-manager", object)
		}
	}
}

// probes is the host's side of the workload checks.
type probes struct{ process }

var errNoRuntime = errors.New("containerd does not answer")

func (p probes) EnsureImage(context.Context, plan.Tools) error {
	defer p.lock()()
	if !p.unit(plan.Containerd).running() {
		return errNoRuntime
	}
	p.hasProbeImage = true
	return nil
}

func (p probes) Ask(_ context.Context, ip string, q api.ProbeQuestion) (api.ProbeAnswer, error) {
	defer p.lock()()
	if !p.reaches(ip) {
		return api.ProbeAnswer{}, errors.New(ip + " does not answer")
	}
	host, pod := p.cluster.podAt(ip)
	answer := host.answer(p.cluster.lastServed, pod)
	if !q.DNS {
		answer.DNS = ""
	}
	if q.PeerIP != "" && !host.reaches(q.PeerIP) {
		answer.Peer = q.PeerIP + " does not answer"
	}
	return answer, nil
}

func (probes) PulledImages(context.Context, plan.Tools) ([]string, error) {
	return []string{pulledImage}, nil
}

func (p probes) Pull(_ context.Context, _ plan.Tools, image string) error {
	defer p.lock()()
	registry, _, _ := strings.Cut(image, "/")
	switch runtime := p.unit(plan.Containerd); {
	case !runtime.running():
		return errNoRuntime
	case strings.Contains(runtime.inputs, WrongPassword):
		return errors.New("401 Unauthorized")
	case strings.Contains(p.read("/etc/containerd/certs.d/"+registry+"/hosts.toml"), Nowhere):
		return errors.New("no such host")
	}
	return nil
}

func (p probes) CheckURL(_ context.Context, url string) error {
	defer p.lock()()
	if strings.Contains(url, Nowhere) || strings.Contains(p.unit(plan.Proxy).inputs, ClosedPort) {
		return errRefused
	}
	return nil
}
