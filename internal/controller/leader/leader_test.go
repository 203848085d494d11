package leader_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"nodeagent/internal/controller/leader"
	"nodeagent/test/controllertest"
	"nodeagent/test/fakeapi"
)

type candidate struct {
	*leader.Elector
	metrics *prometheus.Registry
	leading atomic.Bool
	// heldToTheEnd says that the Lease was still this candidate's when its work had stopped.
	heldToTheEnd bool
	stop         func()
}

func campaign(t *testing.T, cluster *controllertest.Cluster, name string) *candidate {
	t.Helper()
	c := &candidate{metrics: prometheus.NewRegistry()}
	c.Elector = leader.New(cluster.API.Coordination, name, c.metrics, zap.NewNop())
	c.stop = controllertest.Start(t, func(ctx context.Context) {
		err := c.Run(ctx, func(ctx context.Context) {
			c.leading.Store(true)
			<-ctx.Done()
			time.Sleep(100 * time.Millisecond)
			c.heldToTheEnd = holder(cluster) == name
			c.leading.Store(false)
		})
		if err != nil {
			t.Error(err)
		}
	})
	synctest.Wait()
	return c
}

func lease(cluster *controllertest.Cluster) *coordinationv1.Lease {
	return fakeapi.Get[*coordinationv1.Lease](cluster.Store, "nodeagent-system", "controller")
}

func holder(cluster *controllertest.Cluster) string { return *lease(cluster).Spec.HolderIdentity }

// renewAsOlderRelease writes the Lease with only the fields that releases before client-go set.
func renewAsOlderRelease(cluster *controllertest.Cluster) {
	cluster.Add(&coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Namespace: "nodeagent-system", Name: "controller"},
		Spec: coordinationv1.LeaseSpec{
			HolderIdentity: new("old"), LeaseDurationSeconds: new(int32(15)), RenewTime: new(metav1.NowMicro()),
		},
	})
}

func TestALeaderReleasesTheLeaseAfterItsWorkHasStopped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := controllertest.New(t)
		first, second := campaign(t, cluster, "m1"), campaign(t, cluster, "m2")
		time.Sleep(time.Minute)
		controllertest.WantMetrics(t, first.metrics, "nodeagent_controller_leader 1")
		controllertest.WantMetrics(t, second.metrics, "nodeagent_controller_leader 0")

		first.stop()
		if holder(cluster) == "m1" || !first.heldToTheEnd {
			t.Errorf("the holder is %q; held until the work had stopped: %t", holder(cluster), first.heldToTheEnd)
		}
		controllertest.WantMetrics(t, first.metrics, "nodeagent_controller_leader 0")
		time.Sleep(5 * time.Second)
		if !second.leading.Load() {
			t.Error("the other controller waits for the Lease to expire")
		}
	})
}

func TestALeaderDoesNotReleaseAnotherHoldersLease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := controllertest.New(t)
		c := campaign(t, cluster, "m1")
		renewAsOlderRelease(cluster)
		c.stop()
		if holder(cluster) != "old" {
			t.Errorf("the holder is %q", holder(cluster))
		}
	})
}

func TestTheLeaseIsSharedWithAnOlderRelease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := controllertest.New(t)
		renewAsOlderRelease(cluster)
		c := campaign(t, cluster, "m1")
		for range 20 {
			time.Sleep(3 * time.Second)
			if holder(cluster) != "old" || c.leading.Load() || !c.Ready() {
				t.Fatalf("the holder is %q, ready: %t", holder(cluster), c.Ready())
			}
			renewAsOlderRelease(cluster)
		}
		time.Sleep(25 * time.Second)
		if !c.leading.Load() {
			t.Fatal("the expired Lease was not taken")
		}
		// An older controller takes a Lease whose resourceVersion has not changed for 15 seconds.
		for range 20 {
			before := lease(cluster).ResourceVersion
			time.Sleep(5 * time.Second)
			if lease(cluster).ResourceVersion == before || holder(cluster) != "m1" {
				t.Fatal("the Lease was not renewed")
			}
		}
	})
}

func TestALeaderStopsBeforeItsLeaseExpiresAndLeadsAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := controllertest.New(t)
		c := campaign(t, cluster, "m1")
		cluster.SetFault(func(fakeapi.Request) error { return errors.New("etcd is down") })
		time.Sleep(14 * time.Second)
		if c.leading.Load() || c.Ready() {
			t.Errorf("during the outage, leading: %t, ready: %t", c.leading.Load(), c.Ready())
		}
		cluster.SetFault(nil)
		time.Sleep(300 * time.Millisecond)
		if !c.leading.Load() || !c.Ready() {
			t.Errorf("after the outage, leading: %t, ready: %t", c.leading.Load(), c.Ready())
		}
	})
}
