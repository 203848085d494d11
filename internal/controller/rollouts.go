package controller

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"nodeagent/internal/api"
	"nodeagent/internal/await"
	"nodeagent/internal/cloud"
	"nodeagent/internal/kube/kubeapi"
	"nodeagent/internal/plan"
	"nodeagent/internal/rollout"
	"nodeagent/internal/text/tree"
)

// fateLife is for how long the cloud's word on the VM of a Node that is not Ready counts.
const fateLife = 20 * time.Second

// rollouts gives the pools their turns. A turn is in its pool's record before it is on its Node, so
// that a master which takes over knows of all that have been given.
type rollouts struct {
	*controller
	// pools is nil until they have been read. saved has each as it was last stored.
	pools map[string]kubeapi.PoolRecord
	saved map[string]string
	// members are the Nodes, as they were when they last changed.
	members map[string]member

	mu    sync.Mutex
	fates map[string]fate
}

type member struct {
	rollout.Member
	version string
	vm      cloud.Ref
}

// fate is what has become of a VM.
type fate struct {
	asked         time.Time
	stopped, gone bool
}

func (c *controller) giveTurns(
	ctx context.Context, nodes *kubeapi.Mirror[kubeapi.Node], controls *kubeapi.Mirror[kubeapi.ConfigMap],
) {
	r := &rollouts{controller: c, fates: map[string]fate{}}
	for {
		registered, nodeNews := nodes.View()
		asked, controlNews := controls.View()
		var err error
		if registered != nil && asked != nil {
			err = r.round(ctx, registered, asked[api.ControlsName].Data)
		}
		c.warn(ctx, "giving turns", err)
		if err != nil || registered == nil || asked == nil {
			r.pools = nil // and with them the times, as nothing has been seen of the nodes meanwhile
		}
		if (err != nil && !await.Sleep(ctx, time.Second)) || !nextRound(ctx, nodes, nodeNews, controlNews) {
			return
		}
	}
}

func (r *rollouts) round(ctx context.Context, nodes map[string]kubeapi.Node, controls api.Controls) (err error) {
	if r.pools == nil {
		r.saved = map[string]string{}
		if r.pools, err = r.api.Pools(ctx); err != nil {
			return err
		}
	}
	r.follow(nodes)
	groups := rollout.ByPool(r.withFates(ctx), r.guards())
	for name, members := range groups {
		staged := slices.ContainsFunc(members, func(m rollout.Member) bool { return m.Report.Rules.Limit != "" })
		if r.pools[name].Pool == nil && staged && name != api.MastersPool && name != rollout.Silent {
			r.pools[name] = kubeapi.PoolRecord{Pool: &rollout.Pool{Retried: controls.Retried(name)}}
		}
	}
	labels := map[string]string{}
	for name, record := range r.pools {
		failure := record.Failure
		record.Advance(rollout.Round{
			Now: time.Now(), Members: groups[name], Masters: groups[api.MastersPool],
			Paused: controls.Paused(name), Retried: controls.Retried(name),
		})
		if err := r.save(ctx, name, len(groups[name]) == 0); err != nil {
			return err
		}
		if f := record.Failure; f != failure && f.Node != "" {
			message := fmt.Sprintf("the pool %s stops at the change %s: %s", name, f.Change, f.Reason)
			r.tell(ctx, "failure", f.Node, api.Event{Warning: true, Reason: "RolloutHalted", Message: message})
		}
		for node := range record.Slots {
			labels[node] = record.Label(node)
		}
	}
	r.label(ctx, labels)
	return nil
}

// follow reads the Nodes that have changed.
func (r *rollouts) follow(nodes map[string]kubeapi.Node) {
	members := make(map[string]member, len(nodes))
	for name, n := range nodes {
		m, known := r.members[name]
		if !known || m.version != n.Metadata.ResourceVersion {
			vm := cloud.Ref{ProviderID: n.Spec.ProviderID, ID: n.Metadata.Labels[plan.InstanceLabel]}
			m = member{n.Member(), n.Metadata.ResourceVersion, vm}
		}
		members[name] = m
	}
	r.members = members
}

// guards marks the pools that identities have, which get a record for that, and returns all records.
func (r *rollouts) guards() map[string]*rollout.Pool {
	guarded := map[string]bool{}
	for _, identity := range r.Identities {
		if name := identity.Labels[plan.PoolLabel]; name != "" {
			guarded[name] = true
			if r.pools[name].Pool == nil {
				r.pools[name] = kubeapi.PoolRecord{Pool: &rollout.Pool{}}
			}
		}
	}
	pools := map[string]*rollout.Pool{}
	for name, record := range r.pools {
		record.Guarded, record.Tokens = guarded[name], guarded[name] && r.Tokens
		pools[name] = record.Pool
	}
	return pools
}

// withFates returns the members. During a rollout it has the cloud asked, in the background, about those that are down.
func (r *rollouts) withFates(ctx context.Context) []rollout.Member {
	active := false
	for _, record := range r.pools {
		active = active || len(record.Slots) > 0 || record.Blocked != ""
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.fates, func(name string, _ fate) bool {
		return r.members[name].Name == "" || r.members[name].Ready
	})
	all := make([]rollout.Member, 0, len(r.members))
	for name, m := range r.members {
		f := r.fates[name]
		if active && !m.Ready && !f.gone && m.Report.State != "" && r.vms != nil && time.Since(f.asked) > fateLife {
			f.asked = time.Now()
			r.fates[name] = f
			go r.askFate(ctx, name, m.vm)
		}
		m.Stopped, m.Gone = f.stopped, f.gone
		all = append(all, m.Member)
	}
	return all
}

func (r *rollouts) askFate(ctx context.Context, name string, vm cloud.Ref) {
	ctx, cancel := context.WithTimeout(ctx, workTime)
	defer cancel()
	found := r.vms.find(ctx, vm.ProviderID)
	r.mu.Lock()
	defer r.mu.Unlock()
	if f, wanted := r.fates[name]; wanted && found.Err == nil { // else it is down like any other
		r.fates[name] = fate{f.asked, found.Is(vm) && !found.Running, !found.Is(vm)}
	}
}

// save stores a pool's record if that has changed. One that has no node, and nothing for a new one, is deleted.
func (r *rollouts) save(ctx context.Context, name string, empty bool) (err error) {
	record := r.pools[name]
	if empty && !record.Guarded && len(record.Slots)+len(record.Good.Versions) == 0 {
		delete(r.pools, name)
		delete(r.saved, name)
		return r.api.DeletePool(ctx, name)
	}
	text, _ := json.Marshal(record.Pool) // nothing in it can fail to encode
	if string(text) == r.saved[name] {
		return nil
	}
	if record.Version, err = r.api.SavePool(ctx, name, record); err != nil {
		return fmt.Errorf("recording the pool %s: %w", name, err)
	}
	r.pools[name], r.saved[name] = record, string(text)
	return nil
}

// label gives each Node the turn that it has, and takes away any other.
func (r *rollouts) label(ctx context.Context, wanted map[string]string) {
	patches := map[string]any{}
	for name, m := range r.members {
		if token := wanted[name]; token != m.Slot && token == "" {
			patches[name] = nil
		} else if token != m.Slot {
			patches[name] = token
		}
	}
	each(ctx, patches, func(ctx context.Context, name string, token any) {
		patch := tree.Tree{"metadata": tree.Tree{"labels": tree.Tree{api.SlotLabel: token}}}
		r.warn(ctx, "labelling a turn", r.api.Patch(ctx, kubeapi.NodePath(name), patch))
	})
}
