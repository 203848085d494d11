package etcd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/encoding/prototext"

	"nodeagent/internal/plan"
	"nodeagent/internal/text/pattern"
	"nodeagent/internal/units"
)

// NoSpace is the alarm of an etcd that has reached its quota, and takes no writes.
const NoSpace = "NOSPACE"

// Status describes one member. Its JSON is part of what status --json prints.
type Status struct {
	// Size is the size of the database file, and InUse the part of it that is not free pages.
	Size   int64    `json:"sizeBytes"`
	InUse  int64    `json:"inUseBytes"`
	Quota  int64    `json:"quotaBytes"`
	Alarms []string `json:"alarms,omitempty"`

	URL      string `json:"-"`
	Leader   bool   `json:"-"`
	revision int64
}

// NearQuota reports whether the database has passed four fifths of the quota.
func (s Status) NearQuota() bool { return s.Size > s.Quota/5*4 }

// Full reports whether etcd has stopped taking writes because it has reached its quota.
func (s Status) Full() bool { return slices.Contains(s.Alarms, NoSpace) }

// Problem returns the cause and the fix of an alarm or a nearly full database, or two empty strings.
func (s Status) Problem() (cause, fix string) {
	const defrag = "delete the objects that fill it, if it is mostly in use, and run nodeagent defrag"
	size := fmt.Sprintf("its database has %d of %d MiB, with %d in use", s.Size>>20, s.Quota>>20, s.InUse>>20)
	switch {
	case s.Full():
		return "etcd has raised the alarm " + NoSpace + ", and takes no writes: " + size, defrag
	case len(s.Alarms) > 0:
		return "etcd has raised the alarm " + strings.Join(s.Alarms, ", "), "restore a snapshot, with nodeagent restore"
	case s.NearQuota():
		return "etcd is near its quota: " + size, defrag
	}
	return "", ""
}

// NeedsDefrag reports whether defragmenting frees enough to be worth blocking the member meanwhile.
func (s Status) NeedsDefrag() bool {
	const least = 32 << 20
	free := s.Size - s.InUse
	return s.Full() || (free > least && (free > s.InUse || s.NearQuota()))
}

var quotaFlag = pattern.Lazy(`--quota-backend-bytes=(\d+)`)

// quota reads the quota from this master's unit, as etcd reports it only from 3.6 on. All masters have the same one.
func quota() int64 {
	unit, _ := os.ReadFile(units.Path(plan.Etcd)) // without a unit, the default applies
	bytes := int64(plan.EtcdQuota)
	for _, m := range quotaFlag().FindAllSubmatch(unit, -1) {
		bytes, _ = strconv.ParseInt(string(m[1]), 10, 64) // the setting has been checked
	}
	return bytes
}

func (c connector) status(ctx context.Context, url string) (reply *clientv3.StatusResponse, err error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	err = c.call(ctx, url, func(client *clientv3.Client) (err error) {
		reply, err = client.Status(ctx, url)
		return err
	})
	return reply, err
}

// newStatus takes the alarms from the member's status, which has each as an AlarmMember in protobuf's text format.
// Listing them with AlarmList would need a quorum, and would add an entry to etcd's log at every health check.
func newStatus(url string, reply *clientv3.StatusResponse) Status {
	s := Status{
		Size: reply.DbSize, InUse: reply.DbSizeInUse, Quota: quota(),
		URL: url, Leader: reply.Leader == reply.Header.GetMemberId(), revision: reply.Header.GetRevision(),
	}
	for _, text := range reply.Errors {
		var alarm pb.AlarmMember
		if prototext.Unmarshal([]byte(text), &alarm) == nil && !slices.Contains(s.Alarms, alarm.Alarm.String()) {
			s.Alarms = append(s.Alarms, alarm.Alarm.String())
		}
	}
	return s
}

// OwnStatus returns the status of this master's member.
func OwnStatus(ctx context.Context) (Status, error) {
	all, err := Statuses(ctx, []string{plan.Loopback})
	if err != nil {
		return Status{}, err
	}
	return all[0], nil
}

// Statuses returns the status of the member on each host. It fails unless all of them answer.
func Statuses(ctx context.Context, hosts []string) ([]Status, error) {
	c, err := asMember()
	if err != nil {
		return nil, err
	}
	var all []Status
	for _, host := range hosts {
		reply, err := c.status(ctx, plan.ClientURL(host))
		if err != nil {
			return nil, err
		}
		all = append(all, newStatus(plan.ClientURL(host), reply))
	}
	return all, nil
}

// Defragment returns a member's free pages to the disk, and waits until that is done.
// A full member is compacted first, because the API server cannot compact an etcd that takes no writes.
func Defragment(ctx context.Context, member Status) error {
	c, err := asMember()
	if err != nil {
		return err
	}
	return c.defragment(ctx, member)
}

func (c connector) defragment(ctx context.Context, member Status) error {
	return c.call(ctx, member.URL, func(client *clientv3.Client) error {
		if member.Full() {
			_, err := client.Compact(ctx, member.revision, clientv3.WithCompactPhysical())
			if err != nil && !errors.Is(err, rpctypes.ErrCompacted) {
				return fmt.Errorf("cannot compact: %w", err)
			}
		}
		_, err := client.Defragment(ctx, member.URL)
		return err
	})
}

// Disarm clears the NOSPACE alarm on every member, and leaves other alarms raised.
func Disarm(ctx context.Context) error {
	c, err := asMember()
	if err != nil {
		return err
	}
	return c.disarm(ctx, plan.ClientURL(plan.Loopback))
}

func (c connector) disarm(ctx context.Context, url string) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return c.call(ctx, url, func(client *clientv3.Client) error {
		list, err := client.AlarmList(ctx)
		if err != nil {
			return err
		}
		for _, alarm := range list.Alarms {
			if alarm.Alarm == pb.AlarmType_NOSPACE {
				if _, err := client.AlarmDisarm(ctx, (*clientv3.AlarmMember)(alarm)); err != nil {
					return err
				}
			}
		}
		return nil
	})
}
