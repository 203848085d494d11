package controller

import (
	"context"
	"net/http"
	"time"

	"nodeagent/internal/await"
	"nodeagent/internal/kube/kubeapi"
	"nodeagent/internal/plan"
	"nodeagent/internal/text/tree"
)

const (
	leases    = "/apis/coordination.k8s.io/v1/namespaces/" + plan.ControllerNamespace + "/leases"
	leaseName = "controller"

	leaseLife  = 15 * time.Second
	leaseRenew = 3 * time.Second
	// leasePoll is how often a controller that is not ready asks, as a new cluster's nodes wait for it.
	leasePoll = 250 * time.Millisecond
)

// sighting is a version of the Lease, and when this controller first saw that. So no two clocks need agree.
type sighting struct {
	version string
	since   time.Time
}

// campaign runs lead for as long as this master holds the Lease, until ctx ends. All that a leader does can safely
// be done twice, so it matters little if two overlap.
func (c *controller) campaign(ctx context.Context, lead func(context.Context)) {
	var (
		seen    sighting
		renewed time.Time
		leading await.Background
	)
	defer leading.End()
	for pause := time.Duration(0); await.Sleep(ctx, pause); {
		holds, err := c.claim(ctx, &seen)
		c.ready.Store(err == nil)
		c.warn(ctx, "asking for the Lease", err)
		pause = leaseRenew
		if err != nil {
			pause = leasePoll
		}
		if holds {
			renewed = time.Now()
		}
		switch {
		case holds && !leading.Running():
			c.log.Info("leading")
			leading.Start(ctx, lead)
		case !holds && leading.Running() && (err == nil || time.Since(renewed) > leaseLife-leaseRenew):
			c.log.Info("no longer leading")
			leading.End()
		}
	}
}

// claim renews the Lease, or takes one that has lapsed.
func (c *controller) claim(ctx context.Context, seen *sighting) (holds bool, _ error) {
	ctx, cancel := context.WithTimeout(ctx, leaseRenew)
	defer cancel()
	var lease struct {
		Metadata kubeapi.Meta
		Spec     struct{ HolderIdentity string }
	}
	err := c.api.Get(ctx, leases+"/"+leaseName, &lease)
	absent := kubeapi.Code(err) == http.StatusNotFound
	if err != nil && !absent {
		return false, err
	}
	if lease.Metadata.ResourceVersion != seen.version {
		*seen = sighting{lease.Metadata.ResourceVersion, time.Now()}
	}
	if holder := lease.Spec.HolderIdentity; holder != "" && holder != c.Self && time.Since(seen.since) < leaseLife {
		return false, nil
	}
	next := tree.Tree{
		"metadata": tree.Tree{"name": leaseName, "resourceVersion": seen.version},
		"spec": tree.Tree{
			"holderIdentity": c.Self, "leaseDurationSeconds": int(leaseLife.Seconds()),
			"renewTime": time.Now().UTC().Format("2006-01-02T15:04:05.000000Z"),
		},
	}
	if absent {
		err = c.api.Post(ctx, leases, next, nil)
	} else {
		err = c.api.Put(ctx, leases+"/"+leaseName, next)
	}
	if kubeapi.Code(err) == http.StatusConflict {
		return false, nil
	}
	return err == nil, err
}
