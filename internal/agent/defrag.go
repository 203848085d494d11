package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"nodeagent/internal/etcd"
	"nodeagent/internal/plan"
	"nodeagent/internal/policy"
	"nodeagent/internal/state/store"
)

// Defragment gives etcd's free pages back to the disk if that is worth it, and says what
// it did. A member stands still meanwhile, so masters take turns, as they do for a restart.
func (a *Agent) Defragment(ctx context.Context) (_ string, err error) {
	j := a.newJob(policy.Request{})
	j.state, err = a.peek()
	if err != nil {
		return "", err
	}
	if j.state.Node.Backups == nil {
		return "", errNoEtcd("defrag")
	}
	own, err := a.Etcd.Statuses(ctx, []string{plan.Loopback})
	if err != nil {
		return "", err
	}
	if !own[0].Wasteful() {
		return fmt.Sprintf("Nothing to do: %d of the database's %d MiB are in use.",
			own[0].InUse>>20, own[0].Size>>20), nil
	}
	lock, err := store.Acquire(ctx, a.Root, a.Log)
	if err != nil {
		return "", err
	}
	defer lock.Release()
	if own[0].Full() {
		return "Defragmented, and lifted the alarm " + etcd.NoSpace + ".", a.makeRoom(ctx)
	}
	if j.state.Node.Shared {
		j.decision.Lock = policy.Required
		if err := j.takeTurn(ctx); err != nil {
			return "", err
		}
		defer j.endTurn(ctx, nil)
		_, hosts := a.members()
		if _, err := a.allAnswer(ctx, hosts); err != nil {
			return "", err
		}
	}
	return "Defragmented.", a.Etcd.Defragment(ctx, own[0])
}

func (a *Agent) members() (self string, all []string) {
	if g := a.Current(); g != nil && g.Plan != nil && g.Plan.Datastore.Self != "" {
		return g.Plan.Datastore.Self, g.Plan.Datastore.Members
	}
	return plan.Loopback, []string{plan.Loopback}
}

// allAnswer comes before a member stands still, which beside one that is away would cost the quorum.
func (a *Agent) allAnswer(ctx context.Context, hosts []string) ([]etcd.Status, error) {
	members, err := a.Etcd.Statuses(ctx, hosts)
	if err != nil {
		return nil, fmt.Errorf("no member is defragmented while one is away: %w", err)
	}
	return members, nil
}

// makeRoom is for an etcd that is full, and so cannot record a turn. Its leader sees to all the members instead.
func (a *Agent) makeRoom(ctx context.Context) error {
	self, hosts := a.members()
	members, err := a.allAnswer(ctx, hosts)
	leader := slices.IndexFunc(members, func(s etcd.Status) bool { return s.Leader })
	switch {
	case err != nil:
		return err
	case leader < 0:
		return errors.New("etcd has no leader; try again when it has")
	case hosts[leader] != self:
		return fmt.Errorf("etcd is full, so its leader defragments all members; run nodeagent defrag on %s",
			hosts[leader])
	}
	for _, member := range slices.Concat(members[leader+1:], members[:leader+1]) {
		a.Log.Info("defragmenting " + member.URL)
		if err := a.Etcd.Defragment(ctx, member); err != nil {
			return err
		}
	}
	return a.Etcd.Disarm(ctx)
}
