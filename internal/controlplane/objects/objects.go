// Package objects keeps the agent's own objects in the cluster, such as join tokens, RBAC and CoreDNS, and follows the
// cluster's record of whether API servers verify kubelets. It touches only the API server.
package objects

import (
	"context"
	"sync"
	"time"

	"go.uber.org/zap"

	"nodeagent/internal/await"
	"nodeagent/internal/kube/client"
	"nodeagent/internal/plan"
	"nodeagent/internal/policy"
	"nodeagent/internal/state"
)

// controllersTime is how long a new cluster's tokens are held back for the controller manager.
const controllersTime = 15 * time.Second

// Cluster is a connection to the API server.
type Cluster interface {
	ControllersRun(ctx context.Context) error
	Nodes(ctx context.Context) policy.Nodes
	KubeletVerification(ctx context.Context) (*plan.KubeletVerification, error)
	SetKubeletVerification(ctx context.Context, v *plan.KubeletVerification) error
	Keep(ctx context.Context, objects []plan.Object) error
	ReplacesPods(ctx context.Context, objects []plan.Object) (bool, error)
	PreviewKeep(ctx context.Context, objects []plan.Object) (string, error)
	Close()
}

// Keeper is safe for concurrent use.
type Keeper struct {
	log     *zap.Logger
	connect func(state.Node) Cluster

	mu sync.Mutex
	// verification is the cluster's record as it was last read.
	verification *plan.KubeletVerification
	// outdated is true if the written plan disagrees with that record.
	outdated bool
}

// New returns a keeper.
func New(log *zap.Logger, connect func(state.Node) Cluster) *Keeper {
	return &Keeper{log: log, connect: connect}
}

// AwaitControllers waits a short time for a new cluster's controller manager, so that no kubelet gets a token before
// its certificate can be signed. The wait may run out: the user can turn off the controller that shows this.
func (k *Keeper) AwaitControllers(ctx context.Context, cluster Cluster) {
	wait := await.Wait{Log: k.log, What: "the controllers to run", Pace: await.Every(80 * time.Millisecond)}
	wait.AtMost(ctx, controllersTime, cluster.ControllersRun)
}

// AwaitProxies is called when the API server has just started. If a plan replaces CoreDNS's pods, it waits until every
// kube-proxy has had time to reconnect. One that has not would go on sending queries to the pods that have ended.
func (k *Keeper) AwaitProxies(ctx context.Context, cluster Cluster, p *plan.Plan) {
	wait := await.Wait{Log: k.log, What: "the nodes to reconnect to the API server", Pace: await.Every(2 * time.Second)}
	wait.AtMost(ctx, client.ReconnectTime, func(ctx context.Context) error {
		replaces, err := cluster.ReplacesPods(ctx, p.Objects)
		if replaces {
			return await.NotYet("CoreDNS's pods are replaced a minute after the API server has started")
		}
		return err
	})
}

// Keep makes the agent's objects in the cluster exactly those of a plan.
func (k *Keeper) Keep(ctx context.Context, cluster Cluster, p *plan.Plan) error {
	return await.Retry(ctx, k.log, "the API server to take the cluster's objects",
		func(ctx context.Context) error { return cluster.Keep(ctx, p.Objects) })
}

// Follow reads the cluster's record of whether kubelets are verified, creating or removing it as the plan asks.
// known is the record as the state has it. Follow returns the new record, and reports whether it is news that
// the plan disagrees with. It must run before any node can join a new cluster.
func (k *Keeper) Follow(
	ctx context.Context, cluster Cluster, p *plan.Plan, known *state.KubeletVerification,
) (_ *state.KubeletVerification, outdated bool, err error) {
	wanted := p.Node.Dependencies.ServingCert
	if !wanted && known == nil {
		return nil, false, nil
	}
	var record *plan.KubeletVerification
	const what = "the API server to say whether kubelets are verified"
	err = await.Retry(ctx, k.log, what, func(ctx context.Context) (err error) {
		if !wanted {
			return cluster.SetKubeletVerification(ctx, nil)
		}
		record, err = readOrCreate(ctx, cluster, p, known == nil)
		return err
	})
	if err != nil {
		return known, false, err
	}
	outdated = wanted && record.On != p.VerifiesKubelets() && (known == nil || known.On != record.On)
	k.mu.Lock()
	defer k.mu.Unlock()
	k.verification, k.outdated = record, k.outdated || outdated
	return (*state.KubeletVerification)(record), outdated, nil
}

// readOrCreate returns the cluster's record. guessed is true if the plan only assumed that the cluster is new.
func readOrCreate(ctx context.Context, cluster Cluster, p *plan.Plan, guessed bool) (*plan.KubeletVerification, error) {
	record, err := cluster.KubeletVerification(ctx)
	if record != nil || err != nil {
		return record, err
	}
	record = &plan.KubeletVerification{On: p.VerifiesKubelets()}
	if record.On && guessed {
		nodes := cluster.Nodes(ctx)
		delete(nodes.NodeDependencies, p.Node.Name) // A master with static pods registers before it has its label.
		record.On, err = len(nodes.NodeDependencies) == 0, nodes.Err
	}
	if err == nil && record.On {
		err = cluster.SetKubeletVerification(ctx, record)
	}
	return record, err
}

// Track is called when a plan has been written.
func (k *Keeper) Track() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.outdated = false
}

// CheckPlan is a check for drift.
func (k *Keeper) CheckPlan(context.Context, *plan.Plan) string {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.outdated {
		return "the cluster asks for another plan of this master"
	}
	return ""
}

// CheckVerification is a slow check for drift. It asks the API server only until kubelets are verified.
func (k *Keeper) CheckVerification(ctx context.Context, p *plan.Plan) string {
	k.mu.Lock()
	known := k.verification
	k.mu.Unlock()
	if known == nil || known.On {
		return ""
	}
	cluster := k.connect(state.NodeOf(p))
	defer cluster.Close()
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if record, _ := cluster.KubeletVerification(ctx); record != nil && *record != *known { // An outage is not drift.
		return "there is news of the kubelets that are to be verified"
	}
	return ""
}
