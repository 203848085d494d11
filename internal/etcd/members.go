package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"nodeagent/internal/plan"
)

// addLearner asks the voting member at url to replace any old member at peerURL with a learner, and returns the new
// value of --initial-cluster. The old member has voted and acknowledged writes that it no longer has, so it must not
// return. A member that was added and never started is reused, so an interrupted join can be repeated.
func (c connector) addLearner(ctx context.Context, url, name, peerURL string) (peers []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	isSelf := func(m *pb.Member) bool { return slices.Contains(m.PeerURLs, peerURL) }
	var members []*pb.Member
	err = c.call(ctx, url, func(client *clientv3.Client) error {
		// An older agent adds a voter, which can cost the quorum until it starts. So the list must not need one.
		list, err := client.MemberList(ctx, clientv3.WithSerializable())
		if err != nil {
			return err
		}
		members = list.Members
		if i := slices.IndexFunc(members, isSelf); i >= 0 && members[i].Name == "" {
			return nil
		} else if i >= 0 {
			if _, err := client.MemberRemove(ctx, members[i].ID); err != nil {
				return fmt.Errorf("cannot remove this master's old member: %w", err)
			}
		}
		added, err := client.MemberAddAsLearner(ctx, []string{peerURL})
		if err != nil {
			return explainRefusal(err, members)
		}
		members = added.Members
		return nil
	})
	if err != nil {
		return nil, err
	}
	for _, m := range members {
		if isSelf(m) {
			m.Name = name
		}
		for _, url := range m.PeerURLs {
			peers = append(peers, cmp.Or(m.Name, strconv.FormatUint(m.ID, 10))+"="+url)
		}
	}
	return peers, nil
}

// errOtherLearner means that etcd allows no further learner until the present one is promoted or removed.
var errOtherLearner = errors.New("another master is joining, and etcd allows one learner at a time")

// explainRefusal names the learner that is in the way. Only that learner's own master promotes it: etcd would also
// promote one that has just died, and a dead voter can cost the quorum.
func explainRefusal(err error, members []*pb.Member) error {
	if !errors.Is(err, rpctypes.ErrTooManyLearners) {
		return fmt.Errorf("cannot add a learner: %w", err)
	}
	for _, m := range members {
		if m.IsLearner {
			return fmt.Errorf("%w; if the master at %s is gone for good, run etcdctl member remove %x",
				errOtherLearner, cmp.Or(m.PeerURLs...), m.ID)
		}
	}
	return errOtherLearner
}

// Promote makes one attempt to turn this master's member into a voter, and returns nil once it is one.
//
// A learner serves no API server, so call Promote whenever etcd has started, until it succeeds. It keeps no state
// of its own, and so also finishes a join that a kill or a reboot interrupted.
func Promote(ctx context.Context, self string, hosts []string) error {
	c, err := asMember()
	if err != nil {
		return err
	}
	var others []string
	for _, host := range hosts {
		if host != self {
			others = append(others, plan.ClientURL(host))
		}
	}
	return c.promote(ctx, plan.ClientURL(plan.Loopback), others)
}

// promote asks the other members in turn, because a learner refuses every request about membership.
func (c connector) promote(ctx context.Context, own string, others []string) error {
	status, err := c.status(ctx, own)
	if err != nil || !status.IsLearner {
		return err
	}
	var refusals []error
	for _, url := range others {
		err := c.call(ctx, url, func(client *clientv3.Client) error {
			ctx, cancel := context.WithTimeout(ctx, askTimeout)
			defer cancel()
			_, err := client.MemberPromote(ctx, status.Header.MemberId)
			return err
		})
		switch {
		case err == nil, errors.Is(err, rpctypes.ErrMemberNotLearner):
			return nil
		case errors.Is(err, rpctypes.ErrMemberLearnerNotReady):
			return errors.New("this master's etcd member is a learner, and is still catching up with the leader")
		}
		refusals = append(refusals, err)
	}
	return errors.Join(append([]error{
		errors.New("this master's etcd member is a learner, and no other master can promote it"),
	}, refusals...)...)
}
