// Package drain cordons a Node and evicts its pods within their disruption budgets. It touches only the API server.
package drain

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"

	"nodeagent/internal/config/kube"
	"nodeagent/internal/kube/client"
	"nodeagent/internal/policy"
)

// Drainer remembers one Node's drain between attempts. Its zero value is ready for use.
type Drainer struct {
	// pods has those that the first Evict found, each with the server's last refusal to evict it.
	pods map[types.UID]refusal
}

type refusal struct {
	err error
	// retryAt is when the server's Retry-After ends.
	retryAt time.Time
}

// Progress says how far a Node has been drained.
func Progress(ctx context.Context, api *client.Client, name string) policy.Drain {
	node, err := api.Node(ctx, name)
	if err != nil {
		return policy.Drain{Absent: apierrors.IsNotFound(err), Err: err}
	}
	d := policy.Drain{Cordoned: node.Spec.Unschedulable}
	d.Kubelet, _ = kube.ParseVersion(node.Status.NodeInfo.KubeletVersion) // zero until the kubelet has reported
	pods, err := podsToEvict(ctx, api, name)
	for _, pod := range pods {
		if !d.Cordoned || !cameAfter(pod, cordonedAt(node)) {
			d.Pods = append(d.Pods, nameOf(pod))
		}
	}
	d.Err = err
	return d
}

func podsToEvict(ctx context.Context, api *client.Client, node string) (pods []*corev1.Pod, _ error) {
	list, err := api.Core.Pods(metav1.NamespaceAll).List(ctx,
		metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.nodeName", node).String()})
	if err != nil {
		return nil, client.Explain(err)
	}
	for i := range list.Items {
		if pod := &list.Items[i]; mustLeave(pod) {
			pods = append(pods, pod)
		}
	}
	return pods, nil
}

// Evict asks once to evict each pod that must leave the node, and returns why one is still there, or nil once none is.
// deadline is when the host will stop, or zero.
//
// Like kubectl drain, it evicts only the pods that its first call finds. A pod that tolerates the cordon,
// or that has a nodeName, may be replaced on the same node for ever.
func (d *Drainer) Evict(ctx context.Context, api *client.Client, node string, deadline time.Time) error {
	pods, err := podsToEvict(ctx, api, node)
	if err != nil {
		return err
	}
	if d.pods == nil {
		d.pods = map[types.UID]refusal{}
		for _, pod := range pods {
			d.pods[pod.UID] = refusal{}
		}
	}
	pods = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool {
		_, known := d.pods[pod.UID]
		return !known
	})
	if len(pods) == 0 {
		return nil
	}
	left := fmt.Errorf("the pod %s has yet to end", nameOf(pods[0]))
	for _, pod := range slices.DeleteFunc(pods, isTerminating) {
		if !time.Now().Before(d.pods[pod.UID].retryAt) {
			d.pods[pod.UID] = evict(ctx, api, pod, deadline)
		}
		if err := d.pods[pod.UID].err; err != nil {
			left = err
		}
	}
	return left
}

func evict(ctx context.Context, api *client.Client, pod *corev1.Pod, deadline time.Time) refusal {
	eviction := &policyv1.Eviction{
		TypeMeta:   metav1.TypeMeta{APIVersion: policyv1.SchemeGroupVersion.String(), Kind: "Eviction"},
		ObjectMeta: metav1.ObjectMeta{Name: pod.Name, Namespace: pod.Namespace},
		DeleteOptions: &metav1.DeleteOptions{
			Preconditions: &metav1.Preconditions{UID: &pod.UID}, GracePeriodSeconds: shortenedGrace(pod, deadline),
		},
	}
	// client-go would sleep through a Retry-After, and one pod's budget would then delay all the other pods.
	err := api.Core.RESTClient().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).
		SubResource("eviction").MaxRetries(0).Body(eviction).Do(ctx).Error()
	if client.IgnoreNotFound(err) == nil {
		return refusal{}
	}
	seconds, _ := apierrors.SuggestsClientDelay(err) // 0 if the server asks for no pause
	retryAt := time.Now().Add(time.Duration(seconds) * time.Second)
	if apierrors.HasStatusCause(err, policyv1.DisruptionBudgetCause) {
		return refusal{fmt.Errorf("its disruption budget keeps the pod %s", nameOf(pod)), retryAt}
	}
	return refusal{fmt.Errorf("evicting the pod %s: %w", nameOf(pod), client.Explain(err)), retryAt}
}

// shortenedGrace returns nil if the pod's own grace period ends before the deadline.
func shortenedGrace(pod *corev1.Pod, deadline time.Time) *int64 {
	own, left := pod.Spec.TerminationGracePeriodSeconds, int64(time.Until(deadline).Seconds())
	if deadline.IsZero() || own == nil || left >= *own {
		return nil
	}
	return new(max(left, 1)) // with 0 the pod would count as gone while it still runs
}
