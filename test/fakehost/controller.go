package fakehost

import (
	"context"
	"encoding/json"
	"sync"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"nodeagent/internal/api"
	reconciler "nodeagent/internal/controller/rollout"
	"nodeagent/internal/kube/records"
	"nodeagent/internal/plan"
	"nodeagent/internal/rollout"
	"nodeagent/test/fakeapi"
)

// leaseDuration is how long a controller goes on leading while its API server is away.
const leaseDuration = 15 * time.Second

// leader is the controller that runs the real rollout reconciler. The election itself is not simulated.
type leader struct {
	// master is nil for the controller of a cluster that has no master among its hosts.
	master *Host
	// started is when its process started, and renewed when its API server last answered.
	started, renewed time.Time
	stop             context.CancelFunc
}

// runs reports whether the leader's process is still the one that was elected.
func (l *leader) runs() bool {
	if l.master == nil {
		return true
	}
	u := l.master.unit(plan.ControllerUnit)
	return u.running() && u.since.Equal(l.started)
}

// elect stops a leader that has ended or lost its Lease, and starts the reconciler on a master that can lead.
func (c *Cluster) elect(ctx context.Context, running *sync.WaitGroup) {
	masters := c.masters()
	if l := c.leader; l != nil {
		if (l.master == nil && len(masters) == 0) || (l.master != nil && l.master.serves()) {
			l.renewed = time.Now()
		}
		if l.runs() && time.Since(l.renewed) < leaseDuration {
			return
		}
		l.stop()
		c.leader = nil
	}
	if len(masters) == 0 && c.OutsideController {
		namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: plan.ControllerNamespace}}
		c.stores[0].Objects.Put("test", namespace)
		c.lead(ctx, running, &leader{}, plan.Controller{Self: "outside"})
	}
	for _, h := range masters {
		if u := h.unit(plan.ControllerUnit); u.running() && h.serves() {
			var settings plan.Controller
			h.must(json.Unmarshal([]byte(u.files[plan.ConfigDir+"/controller.json"]), &settings))
			c.lead(ctx, running, &leader{master: h, started: u.since}, settings)
			return
		}
	}
}

func (c *Cluster) lead(ctx context.Context, running *sync.WaitGroup, l *leader, settings plan.Controller) {
	ctx, l.stop = context.WithCancel(ctx)
	c.leader, l.renewed = l, time.Now()
	t := transport{cluster: c, written: c.observeSlots, user: fakeapi.User{Name: plan.ControllerUser}}
	if l.master == nil {
		t.user = administrator
	}
	t.dial = func(address string) (endpoint, error) {
		switch {
		case !l.runs():
			return endpoint{}, errRefused
		case l.master == nil:
			return c.anyEndpoint()
		}
		return l.master.dial(address)
	}
	config := &rest.Config{Host: "https://apiserver.test", UserAgent: "nodeagent-controller", Transport: t}
	log := c.ControllerLog.With(zap.String("master", settings.Self))
	running.Go(func() { l.master.must(reconciler.RunAlone(ctx, config, settings, log)) })
}

// observeSlots follows each write of the controller.
func (c *Cluster) observeSlots(_ fakeapi.Request, object fakeapi.Object) {
	if record, ok := object.(*corev1.ConfigMap); ok {
		for node, slot := range records.Pool(record).Slots {
			c.Free[node] = slot.Free
		}
	}
}

func controlsIn(objects *fakeapi.Store) *corev1.ConfigMap {
	if m := fakeapi.Get[*corev1.ConfigMap](objects, records.ControlsNamespace, api.ControlsName); m != nil {
		return m
	}
	return &corev1.ConfigMap{}
}

// Control changes the pauses and retries, as the fleet commands do.
func (c *Cluster) Control(change func(api.Controls)) {
	objects := c.Store()
	stored := controlsIn(objects)
	controls := records.Controls(stored)
	change(controls)
	objects.Put("nodeagent", records.ControlsConfigMap(stored, controls))
}

// Summary returns what fleet status would show, which is zero if nothing is served.
func (c *Cluster) Summary() (s rollout.Summary) {
	c.WithData(func(d *Data, _ []Key) {
		var members []rollout.Member
		for _, n := range fakeapi.List[*corev1.Node](d.Objects, "") {
			members = append(members, records.Member(n))
		}
		pools := map[string]*rollout.Pool{}
		for _, m := range fakeapi.List[*corev1.ConfigMap](d.Objects, plan.ControllerNamespace) {
			pools[records.PoolName(m)] = records.Pool(m)
		}
		s = rollout.Summarise(members, pools, records.Controls(controlsIn(d.Objects)))
	})
	return s
}
