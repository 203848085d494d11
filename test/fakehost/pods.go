package fakehost

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"nodeagent/test/fakeapi"
)

// webPod and the node's name make the name of the ordinary pod that each node runs.
const webPod = "web-"

// podStopTime is how long a pod takes to end.
const podStopTime = time.Second

// workload is a pod that every node runs, and that is replaced when it ends.
type workload struct {
	prefix, owner   string
	phase           corev1.PodPhase
	toleratesCordon bool
}

// workloads has a pod of each kind that a drain treats differently.
var workloads = []workload{
	{prefix: webPod, owner: "ReplicaSet", phase: corev1.PodRunning},
	{prefix: "operator-", owner: "ReplicaSet", phase: corev1.PodRunning, toleratesCordon: true},
	{prefix: "logger-", owner: "DaemonSet", phase: corev1.PodRunning, toleratesCordon: true},
	{prefix: "report-", owner: "Job", phase: corev1.PodSucceeded},
}

// schedulePods does the work of the workloads' controllers and of the scheduler.
func (h *Host) schedulePods(d *Data) {
	n := d.node(h.Name)
	for _, w := range workloads {
		if n == nil || (n.Spec.Unschedulable && !w.toleratesCordon) || h.pod(d, w) != nil {
			continue
		}
		pod := &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{
				Namespace: "default", Name: w.prefix + h.Name, Labels: map[string]string{"app": w.prefix + h.Name},
				OwnerReferences: []metav1.OwnerReference{
					{APIVersion: "apps/v1", Kind: w.owner, Name: w.prefix + "owner", UID: "1", Controller: new(true)},
				},
			},
			Spec:   corev1.PodSpec{NodeName: h.Name, TerminationGracePeriodSeconds: new(int64(30))},
			Status: corev1.PodStatus{Phase: w.phase},
		}
		if w.toleratesCordon {
			pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
		}
		d.Objects.Put("kube-controller-manager", pod)
	}
}

func (h *Host) pod(d *Data, w workload) *corev1.Pod {
	return fakeapi.Get[*corev1.Pod](d.Objects, "default", w.prefix+h.Name)
}

// endPods is the kubelet's part of a deletion: it removes the pods that have had time to end.
func (h *Host) endPods(d *Data) {
	for _, w := range workloads {
		if pod := h.pod(d, w); pod != nil && pod.DeletionTimestamp != nil {
			grace := time.Duration(*pod.DeletionGracePeriodSeconds) * time.Second
			if time.Since(pod.DeletionTimestamp.Add(-grace)) >= podStopTime {
				d.Objects.Remove(pod)
			}
		}
	}
}

// Drain does what kubectl drain does, at once.
func (d *Data) Drain(name string) {
	d.Cordon(name)
	for _, pod := range fakeapi.List[*corev1.Pod](d.Objects, "") {
		ofDaemonSet := func(o metav1.OwnerReference) bool { return o.Kind == "DaemonSet" }
		if pod.Spec.NodeName == name && pod.Status.Phase == corev1.PodRunning &&
			!slices.ContainsFunc(pod.OwnerReferences, ofDaemonSet) {
			d.Objects.Remove(pod)
		}
	}
}

// SetBudget gives the host's web pod a disruption budget that allows no eviction, or removes that budget.
func (h *Host) SetBudget(blocks bool) {
	budget := &policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: webPod + h.Name}}
	budget.Spec.Selector = &metav1.LabelSelector{MatchLabels: map[string]string{"app": budget.Name}}
	if blocks {
		h.cluster.Store().Put("kubectl", budget)
	} else {
		h.cluster.Store().Remove(budget)
	}
}
