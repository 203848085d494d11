package etcd

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"nodeagent/internal/backups"
	"nodeagent/internal/etcd/database"
	"nodeagent/internal/etcd/storage"
)

func TestRequestsAreSharedThroughEtcd(t *testing.T) {
	withEachEtcd(t, func(t *testing.T, bin string) {
		s := newServer(t, bin, "a")
		s.start(t)
		eventually(t, func(ctx context.Context) error {
			_, err := s.announce(ctx, s.url, "a", storage.StagedRestore{Snapshot: "1"})
			return err
		})
		all, err := s.announce(t.Context(), s.url, "b", storage.StagedRestore{Request: "/x"})
		if err != nil || all["a"].Snapshot != "1" || all["b"].Request != "/x" {
			t.Errorf("the announcements are %v, %v", all, err)
		}
		s.do(t, func(client *clientv3.Client) error {
			reply, err := client.Get(t.Context(), stagedFolder+"b")
			if err != nil || reply.Kvs[0].Lease == 0 {
				return fmt.Errorf("the announcement has no lease: %w", err)
			}
			_, err = client.Put(t.Context(), database.RestoredKey, "/x")
			return err
		})

		last := backups.RestoreMark("/x")
		for _, c := range [][2][]string{
			{{"m1", last}, {last}}, {{"m2", "m1"}, {last, "m1"}}, {nil, {last, "m1", "m2"}},
		} {
			if known, err := s.remember(t.Context(), s.url, c[0]); err != nil || !slices.Equal(known, c[1]) {
				t.Errorf("after %q: got %q, %v", c[0], known, err)
			}
		}

		header, err := s.askPeer(t.Context(), s.peer+"/members", new(json.RawMessage))
		if err != nil || header.Get(clusterHeader) == "" {
			t.Errorf("the member list does not name its cluster: %v, %v", header, err)
		}
	})
}
