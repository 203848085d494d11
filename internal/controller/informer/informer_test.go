package informer_test

import (
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"nodeagent/internal/api"
	"nodeagent/internal/controller/informer"
	"nodeagent/test/controllertest"
	"nodeagent/test/fakeapi"
)

func start(t *testing.T, cluster *controllertest.Cluster) *informer.Nodes {
	t.Helper()
	nodes := informer.NewNodes(cluster.API.Core.Nodes(), zap.NewNop())
	controllertest.Start(t, nodes.Run)
	synctest.Wait()
	return nodes
}

func TestNodesAreListedInPagesAndStripped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := controllertest.New(t)
		add := func(name string) {
			n := controllertest.NewNode(name, true, "10.0.0.1")
			n.Annotations = map[string]string{api.ReportAnnotation: "{}", "other": "large"}
			n.Status.Images = []corev1.ContainerImage{{Names: []string{"large"}}}
			cluster.Add(n)
		}
		for i := range 300 {
			add(fmt.Sprint("listed-", i))
		}
		nodes := start(t, cluster)
		add("watched")
		synctest.Wait()
		view := nodes.View()
		if len(view.Items) != 301 || !view.Current || cluster.Reads() != 2 {
			t.Fatalf("%d Nodes from %d pages, current: %t", len(view.Items), cluster.Reads(), view.Current)
		}
		for _, n := range []*corev1.Node{view.Items["listed-7"], view.Items["watched"]} {
			if len(n.Status.Images)+len(n.ManagedFields) > 0 || len(n.Annotations) != 1 ||
				len(n.Status.Addresses) != 1 {
				t.Errorf("the copy is %v", n)
			}
		}
	})
}

func TestABrokenWatchKeepsTheObjects(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := controllertest.New(t)
		cluster.Add(controllertest.NewNode("a", true), controllertest.NewNode("b", true))
		nodes := start(t, cluster)

		cluster.SetFault(func(fakeapi.Request) error { return errors.New("etcd is down") })
		cluster.BreakWatches()
		cluster.Remove(cluster.Node("a"))
		time.Sleep(10 * time.Minute)
		if view := nodes.View(); len(view.Items) != 2 || view.Current {
			t.Errorf("during the outage: %d Nodes, current: %t", len(view.Items), view.Current)
		}

		cluster.SetFault(nil)
		time.Sleep(5 * time.Second)
		if view := nodes.View(); len(view.Items) != 1 || view.Items["b"] == nil || !view.Current {
			t.Errorf("after the outage: %d Nodes, current: %t", len(view.Items), view.Current)
		}
	})
}

func TestRetryAfterIsObeyed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := controllertest.New(t)
		cluster.SetFault(func(fakeapi.Request) error { return apierrors.NewTooManyRequests("busy", 7) })
		start(t, cluster)
		time.Sleep(time.Minute)
		if lists := cluster.Reads(); lists != 1+60/7 {
			t.Errorf("%d lists in a minute, with a Retry-After of 7 seconds", lists)
		}
	})
}
