package etcd

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"

	"nodeagent/internal/kube/kubeapi"
	"nodeagent/internal/plan"
	"nodeagent/internal/text/pattern"
	"nodeagent/internal/text/tree"
	"nodeagent/internal/units"
)

// NoSpace is the alarm of an etcd that has reached its quota, and takes no writes.
const NoSpace = "NOSPACE"

// Status is how one member is doing. Its JSON is part of what status --json prints.
type Status struct {
	// Size is that of its database, of which it needs InUse.
	Size   int64    `json:"sizeBytes"`
	InUse  int64    `json:"inUseBytes"`
	Quota  int64    `json:"quotaBytes"`
	Alarms []string `json:"alarms,omitempty"`

	URL      string `json:"-"`
	Leader   bool   `json:"-"`
	revision json.Number
}

// NearQuota reports whether four fifths of the quota are gone.
func (s Status) NearQuota() bool { return s.Size > s.Quota/5*4 }

// Full reports whether etcd has stopped taking writes for want of room.
func (s Status) Full() bool { return slices.Contains(s.Alarms, NoSpace) }

// Trouble says what an alarm or the quota does to the cluster and what to do about it, or is "".
func (s Status) Trouble() (cause, fix string) {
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

// Wasteful reports whether defragmenting is worth the moment for which the member then stands still.
func (s Status) Wasteful() bool {
	const least = 32 << 20
	free := s.Size - s.InUse
	return s.Full() || (free > least && (free > s.InUse || s.NearQuota()))
}

var alarmName = pattern.Lazy(`alarm:(\w+)`)

var quotaFlag = pattern.Lazy(`--quota-backend-bytes=(\d+)`)

// quota is that of this master's unit, which the others share.
func quota() int64 {
	unit, _ := os.ReadFile(units.Path(plan.Etcd)) // then it is the usual one
	bytes := int64(plan.EtcdQuota)
	for _, m := range quotaFlag().FindAllSubmatch(unit, -1) {
		bytes, _ = strconv.ParseInt(string(m[1]), 10, 64) // the setting has been checked
	}
	return bytes
}

func statusOf(ctx context.Context, client *kubeapi.Client, url string) (Status, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	var reply struct {
		Header struct {
			MemberID json.Number `json:"member_id"`
			Revision json.Number
		}
		Size   int64 `json:"dbSize,string"`
		InUse  int64 `json:"dbSizeInUse,string"`
		Leader json.Number
		Errors []string
	}
	if err := client.Post(ctx, url+"/v3/maintenance/status", tree.Tree{}, &reply); err != nil {
		return Status{}, fmt.Errorf("asking etcd at %s: %w", url, err)
	}
	s := Status{
		Size: reply.Size, InUse: reply.InUse, Quota: quota(),
		URL: url, Leader: reply.Leader == reply.Header.MemberID, revision: reply.Header.Revision,
	}
	for _, text := range reply.Errors {
		if m := alarmName().FindStringSubmatch(text); m != nil && !slices.Contains(s.Alarms, m[1]) {
			s.Alarms = append(s.Alarms, m[1])
		}
	}
	return s, nil
}

// OwnStatus returns that of this master's member.
func OwnStatus(ctx context.Context) (Status, error) {
	all, err := Statuses(ctx, []string{loopback})
	return append(all, Status{})[0], err
}

// Statuses returns those of the members on some masters. It fails unless all answer.
func Statuses(ctx context.Context, hosts []string) ([]Status, error) {
	client, err := open()
	if err != nil {
		return nil, err
	}
	defer client.Close()
	var all []Status
	for _, host := range hosts {
		s, err := statusOf(ctx, client, plan.ClientURL(host))
		if err != nil {
			return nil, err
		}
		all = append(all, s)
	}
	return all, nil
}

// Defragment gives a member's free pages back to the disk, and waits for that.
// One that is full first drops the history, which the API server then cannot.
func Defragment(ctx context.Context, member Status) error {
	client, err := open()
	if err != nil {
		return err
	}
	defer client.Close()
	call := func(path string, request tree.Tree) error {
		reply, err := client.Stream(ctx, member.URL+path, request)
		if err != nil {
			return err
		}
		defer reply.Close()
		_, err = io.Copy(io.Discard, reply)
		return err
	}
	if member.Full() { // it is refused if that has been done
		_ = call("/v3/kv/compaction", tree.Tree{"revision": member.revision.String(), "physical": true})
	}
	return call("/v3/maintenance/defragment", tree.Tree{})
}

// Disarm lifts the alarm NoSpace from every member.
func Disarm(ctx context.Context) error {
	client, err := open()
	if err != nil {
		return err
	}
	defer client.Close()
	url := plan.ClientURL(loopback) + "/v3/maintenance/alarm"
	var reply struct {
		Alarms []struct {
			MemberID json.Number
			Alarm    string
		}
	}
	err = client.Post(ctx, url, tree.Tree{"action": "GET"}, &reply)
	for _, a := range reply.Alarms {
		if a.Alarm == NoSpace {
			request := tree.Tree{"action": "DEACTIVATE", "memberID": a.MemberID.String(), "alarm": NoSpace}
			err = errors.Join(err, client.Post(ctx, url, request, nil))
		}
	}
	return err
}
