package rollout

import (
	"context"
	"maps"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"nodeagent/internal/cloud"
	"nodeagent/internal/controller/rounds"
	"nodeagent/internal/kube/records"
	"nodeagent/internal/plan"
	planner "nodeagent/internal/rollout"
)

// vmStateTTL is how often the cloud is asked about the VM of a Node that is not Ready.
const vmStateTTL = 20 * time.Second

// memberCache holds the Nodes in the planner's form, so that a round parses only the reports that have changed.
type memberCache struct {
	findVM     func(ctx context.Context, providerID string) cloud.Found
	background *sync.WaitGroup
	members    map[string]cachedMember

	mu     sync.Mutex
	states map[string]vmState
}

type cachedMember struct {
	member planner.Member
	node   *corev1.Node
}

// vmState is the cloud's last answer about a VM.
type vmState struct {
	asked         time.Time
	stopped, gone bool
}

func newMemberCache(findVM func(context.Context, string) cloud.Found, background *sync.WaitGroup) *memberCache {
	return &memberCache{findVM: findVM, background: background, states: map[string]vmState{}}
}

func (c *memberCache) update(nodes map[string]*corev1.Node) {
	members := make(map[string]cachedMember, len(nodes))
	for name, node := range nodes {
		m := c.members[name]
		if m.node != node { // the informer replaces an object when it changes
			m = cachedMember{records.Member(node), node}
		}
		members[name] = m
	}
	c.members = members
}

// list returns the members. During a rollout it also asks the cloud, in the background, about those that are down.
func (c *memberCache) list(ctx context.Context, rollingOut bool) []planner.Member {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.states, func(name string, _ vmState) bool {
		m, registered := c.members[name]
		return !registered || m.member.Ready
	})
	all := make([]planner.Member, 0, len(c.members))
	for name, cached := range c.members {
		m, state := cached.member, c.states[name]
		down := !m.Ready && !state.gone && m.Report.State != ""
		if rollingOut && down && c.findVM != nil && time.Since(state.asked) > vmStateTTL {
			state.asked = time.Now()
			c.states[name] = state
			c.background.Go(func() { c.askCloud(ctx, cached.node) })
		}
		m.Stopped, m.Gone = state.stopped, state.gone
		all = append(all, m)
	}
	return all
}

func (c *memberCache) askCloud(ctx context.Context, node *corev1.Node) {
	ctx, cancel := context.WithTimeout(ctx, rounds.WorkTimeout)
	defer cancel()
	vm := cloud.Ref{ProviderID: node.Spec.ProviderID, ID: node.Labels[plan.InstanceLabel]}
	found := c.findVM(ctx, vm.ProviderID)
	c.mu.Lock()
	defer c.mu.Unlock()
	// An error says nothing about the VM, so the node goes on counting as unavailable.
	if state, wanted := c.states[node.Name]; wanted && found.Err == nil {
		c.states[node.Name] = vmState{asked: state.asked, stopped: found.Is(vm) && !found.Running, gone: !found.Is(vm)}
	}
}
