package wait

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestEachMissingNodeIsExplained(t *testing.T) {
	node := func(name string, ready corev1.ConditionStatus) (n corev1.Node) {
		n.Name, n.Status.Conditions = name, []corev1.NodeCondition{{Type: corev1.NodeReady, Status: ready,
			Message: "no CNI"}}
		return n
	}
	ready, reasons := tally([]corev1.Node{node("a", corev1.ConditionTrue), node("b", corev1.ConditionFalse)}, 5)
	if ready != 1 || !slices.Equal(reasons, []string{"b is not Ready: no CNI", "3 have not registered"}) {
		t.Errorf("got %d, %q", ready, reasons)
	}
}
