package etcd

import (
	"slices"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

func TestAlarmsAreReadFromAStatus(t *testing.T) {
	s := newStatus("", &clientv3.StatusResponse{
		Header: &pb.ResponseHeader{MemberId: 7}, Leader: 8,
		Errors: []string{
			"etcdserver: no leader", "memberID:7 alarm:NOSPACE ", "memberID:8  alarm:NOSPACE", "alarm:CORRUPT",
		},
	})
	if !slices.Equal(s.Alarms, []string{NoSpace, "CORRUPT"}) || s.Leader {
		t.Errorf("got %+v", s)
	}
}

func TestWhatAStatusCallsFor(t *testing.T) {
	for name, c := range map[string]struct {
		size, inUse int64 // in MiB, of a quota of 1000
		alarm       string
		defragment  bool
		fix         string
	}{
		"small and mostly free":     {33, 1, "", false, ""},
		"just large enough":         {34, 1, "", true, ""},
		"half free":                 {200, 100, "", false, ""},
		"more than half free":       {201, 100, "", true, ""},
		"at four fifths":            {800, 700, "", false, ""},
		"near the quota":            {801, 700, "", true, "nodeagent defrag"},
		"near the quota and in use": {801, 790, "", false, "nodeagent defrag"},
		"full":                      {10, 10, NoSpace, true, "nodeagent defrag"},
		"corrupt":                   {10, 10, "CORRUPT", false, "nodeagent restore"},
	} {
		s := Status{Size: c.size << 20, InUse: c.inUse << 20, Quota: 1000 << 20, Alarms: strings.Fields(c.alarm)}
		_, fix := s.Problem()
		if s.NeedsDefrag() != c.defragment || (fix == "") != (c.fix == "") || !strings.Contains(fix, c.fix) {
			t.Errorf("%s: got %v and %q", name, s.NeedsDefrag(), fix)
		}
	}
}
