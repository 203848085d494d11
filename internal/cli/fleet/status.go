// Package fleet is what a person does to a fleet from outside it, through the API server alone.
package fleet

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"nodeagent/internal/await"
	"nodeagent/internal/kube/kubeapi"
	"nodeagent/internal/rollout"
	"nodeagent/internal/text/problem"
)

// Steady is how long a watch must see the same end before it takes that for one. A host looks at its
// bucket every 10 seconds, so a watch that starts with an upload would else end before any had seen that.
const Steady = 15 * time.Second

// Status sums up all pools, or only one.
func Status(ctx context.Context, server *kubeapi.Client, pool string) (rollout.Summary, error) {
	nodes, err := server.BriefNodes(ctx)
	if err != nil {
		return rollout.Summary{}, fmt.Errorf("listing the Nodes at %s: %w", server.Server, err)
	}
	s, err := summarise(ctx, server, nodes)
	if err != nil {
		return s, err
	}
	if err := checkPool(s, pool); err != nil {
		return s, err
	}
	return s.Only(pool), nil
}

func summarise(ctx context.Context, server *kubeapi.Client, nodes []kubeapi.Node) (rollout.Summary, error) {
	records, poolErr := server.Pools(ctx)
	controls, err := server.Controls(ctx)
	if err := cmp.Or(poolErr, err); err != nil {
		return rollout.Summary{}, fmt.Errorf("reading the rollouts: %w", err)
	}
	members, pools := make([]rollout.Member, len(nodes)), map[string]*rollout.Pool{}
	for i, n := range nodes {
		members[i] = n.Member()
	}
	for name, record := range records {
		pools[name] = record.Pool
	}
	return rollout.Summarise(members, pools, controls), nil
}

func checkPool(s rollout.Summary, pool string) error {
	var names []string
	for _, p := range s.Pools {
		names = append(names, p.Name)
	}
	if pool == "" || slices.Contains(names, pool) {
		return nil
	}
	return problem.New(problem.Place{}, "no Node is in a pool %q%s", pool,
		cmp.Or(problem.Suggest(pool, names), "; nodeagent fleet status lists the pools"))
}

// Watch shows each new summary, until all has converged or something is stuck, and returns the last.
// Once it has read the cluster it outlasts any outage, of which it tells fault.
func Watch(
	ctx context.Context, server *kubeapi.Client, pool string, show func(rollout.Summary) error, fault func(error),
) (rollout.Summary, error) {
	last, err := Status(ctx, server, pool)
	if err != nil {
		return last, err
	}
	nodes := kubeapi.NewMirror(func(n kubeapi.Node) string { return n.Metadata.Name })
	var following await.Background
	following.Start(ctx, func(ctx context.Context) { nodes.Follow(ctx, server, kubeapi.Nodes, nil, fault) })
	defer following.End()
	for shown, since := "", time.Now(); ; {
		if text := last.Text(); text != shown {
			shown, since = text, time.Now()
			if err := show(last); err != nil {
				return last, err
			}
		}
		if (last.Converged || last.Stuck()) && time.Since(since) >= Steady {
			return last, nil
		}
		if !await.Sleep(ctx, time.Second) {
			return last, fmt.Errorf("the fleet has not converged: %w", ctx.Err())
		}
		known, _ := nodes.View()
		now, err := summarise(ctx, server, slices.Collect(maps.Values(known)))
		if err != nil {
			fault(err)
		}
		if err != nil || known == nil {
			since = time.Now()
			continue
		}
		last = now.Only(pool)
	}
}
