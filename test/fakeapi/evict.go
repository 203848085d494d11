package fakeapi

import (
	"cmp"
	"reflect"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// evict deletes a pod if its disruption budget allows that, and counts the disruption. No disruption controller runs
// here: a test sets each budget's status.
func (c *call) evict(old *entry) (*entry, error) {
	var eviction policyv1.Eviction
	if err := decode(c.body, &eviction); err != nil {
		return nil, err
	}
	if eviction.Name != c.Name {
		return nil, apierrors.NewBadRequest("name in URL does not match name in Eviction object")
	}
	pod, _ := old.object.(*corev1.Pod)
	budget := c.store.budgetOf(pod)
	if budget != nil && budget.Status.DisruptionsAllowed <= 0 {
		err := apierrors.NewTooManyRequests("Cannot evict pod as it would violate the pod's disruption budget.", 0)
		err.ErrStatus.Details.Causes = []metav1.StatusCause{{
			Type: policyv1.DisruptionBudgetCause, Message: "The disruption budget " + budget.Name + " allows none",
		}}
		return nil, err
	}
	deleted, err := c.delete(old, cmp.Or(eviction.DeleteOptions, &metav1.DeleteOptions{}))
	if err == nil && budget != nil {
		budget = Copy(budget)
		budget.Status.DisruptionsAllowed--
		c.store.commit(resourceOf(reflect.TypeOf(budget)), budget, false)
	}
	return deleted, err
}

// budgetOf returns the budget that protects a pod, or nil. Only a pod that is running is protected.
func (s *Store) budgetOf(pod *corev1.Pod) *policyv1.PodDisruptionBudget {
	if hasEnded(pod) || pod.Status.Phase == corev1.PodPending || pod.DeletionTimestamp != nil {
		return nil
	}
	for _, budget := range list[*policyv1.PodDisruptionBudget](s, pod.Namespace) {
		selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector)
		if err == nil && selector.Matches(labels.Set(pod.Labels)) {
			return budget
		}
	}
	return nil
}
