package rollout

import (
	"context"
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"nodeagent/internal/cloud"
	"nodeagent/internal/plan"
)

func TestWhatTheCloudsAnswerMeans(t *testing.T) {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a", Labels: map[string]string{plan.InstanceLabel: "i-1"}}}
	for name, c := range map[string]struct {
		found cloud.Found
		want  vmState
	}{
		"running":    {cloud.Found{VM: cloud.VM{Ref: cloud.Ref{ID: "i-1"}, Running: true}}, vmState{}},
		"stopped":    {cloud.Found{VM: cloud.VM{Ref: cloud.Ref{ID: "i-1"}}}, vmState{stopped: true}},
		"deleted":    {cloud.Found{}, vmState{gone: true}},
		"another VM": {cloud.Found{VM: cloud.VM{Ref: cloud.Ref{ID: "i-2"}, Running: true}}, vmState{gone: true}},
		"an error":   {cloud.Found{Err: errors.New("throttled")}, vmState{}},
	} {
		cache := newMemberCache(func(context.Context, string) cloud.Found { return c.found }, nil)
		cache.askCloud(t.Context(), node)
		if len(cache.states) != 0 {
			t.Errorf("%s: kept an answer about a Node that is Ready again", name)
		}
		cache.states["a"] = vmState{}
		cache.askCloud(t.Context(), node)
		if got := cache.states["a"]; got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}
