package fakehost

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"nodeagent/internal/plan"
	"nodeagent/test/fakeapi"
)

// TightDisk is an eviction threshold that no host's disk meets.
const TightDisk = "99%"

// pressureDelay is how long after its start a kubelet reports pressure. That is later than a verification ends.
const pressureDelay = 20 * time.Second

var maxPodsField = regexp.MustCompile(`maxPods"?: (\d+)`)

// kubeletView is what the host's kubelet has last acted on.
type kubeletView struct {
	started  time.Time
	node     string
	pressure bool
}

func (h *Host) maxPods() int {
	match := maxPodsField.FindStringSubmatch(h.unit(plan.Kubelet).files[plan.KubeletConfig])
	if match == nil {
		return 110
	}
	count, _ := strconv.Atoi(match[1]) // The pattern matches only digits.
	return count
}

func (h *Host) runningPods(d *Data) []*corev1.Pod {
	return slices.DeleteFunc(fakeapi.List[*corev1.Pod](d.Objects, ""),
		func(pod *corev1.Pod) bool {
			return pod.Spec.NodeName != h.Name || pod.Status.Phase != corev1.PodRunning
		})
}

// reportRoom does the kubelet's part in limiting pods: it reports its capacity and any pressure, rejects the pods that
// no longer fit, and evicts all under pressure.
func (h *Host) reportRoom(d *Data) {
	kubelet, node := h.unit(plan.Kubelet), d.node(h.Name)
	if !kubelet.well() || node == nil {
		return
	}
	view := kubeletView{kubelet.since, string(node.UID), time.Since(kubelet.since) >= pressureDelay &&
		strings.Contains(kubelet.files[plan.KubeletConfig], TightDisk)}
	if _, err := h.connect(); err != nil || view == h.kubeletView {
		return
	}
	h.kubeletView = view
	pressure := corev1.NodeCondition{Type: corev1.NodeDiskPressure, Status: corev1.ConditionFalse}
	if view.pressure {
		pressure.Status, pressure.Message = corev1.ConditionTrue, "kubelet has disk pressure"
	}
	d.EditNode("kubelet", h.Name, func(n *corev1.Node) {
		n.Status.Allocatable = corev1.ResourceList{corev1.ResourcePods: resource.MustParse(strconv.Itoa(h.maxPods()))}
		n.Status.Conditions = append(slices.DeleteFunc(n.Status.Conditions,
			func(c corev1.NodeCondition) bool { return c.Type == pressure.Type }), pressure)
	})
	for i, pod := range h.runningPods(d) {
		pod = fakeapi.Copy(pod)
		switch {
		case view.pressure:
			pod.Status = corev1.PodStatus{Phase: corev1.PodFailed, Reason: "Evicted", Conditions: []corev1.PodCondition{
				{Type: corev1.DisruptionTarget, Reason: corev1.PodReasonTerminationByKubelet},
			}}
		case i >= h.maxPods():
			pod.Status = corev1.PodStatus{Phase: corev1.PodFailed, Reason: "OutOfpods", Message: "Pod was rejected"}
		}
		d.Objects.Put("kubelet", pod)
	}
}

// AddPod runs a pod on a node that has been Ready for a day.
func (d *Data) AddPod(node, name string) {
	running := &corev1.ContainerStateRunning{StartedAt: metav1.NewTime(time.Now().Add(-24 * time.Hour))}
	d.Objects.Put("kubelet", &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: name},
		Spec:       corev1.PodSpec{NodeName: node},
		Status: corev1.PodStatus{
			Phase:             corev1.PodRunning,
			Conditions:        []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}},
			ContainerStatuses: []corev1.ContainerStatus{{State: corev1.ContainerState{Running: running}}},
		},
	})
}

// CrashPod restarts the container of a pod that AddPod has made.
func (d *Data) CrashPod(name string) {
	pod := fakeapi.Copy(fakeapi.Get[*corev1.Pod](d.Objects, metav1.NamespaceDefault, name))
	container := &pod.Status.ContainerStatuses[0]
	container.RestartCount++
	container.State.Running.StartedAt = metav1.Now()
	d.Objects.Put("kubelet", pod)
}

// FailReadiness makes a pod that AddPod has made unready.
func (d *Data) FailReadiness(name string) {
	pod := fakeapi.Copy(fakeapi.Get[*corev1.Pod](d.Objects, metav1.NamespaceDefault, name))
	pod.Status.Conditions[0].Status = corev1.ConditionFalse
	d.Objects.Put("kubelet", pod)
}
