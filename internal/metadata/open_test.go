package metadata

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"testing/synctest"

	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/plan/step"
	"nodeagent/internal/state"
	"nodeagent/test/fakecloud"
)

func TestAStoredEndpointIsReopenedWithItsScheme(t *testing.T) {
	for _, serve := range []func(http.Handler) *httptest.Server{httptest.NewServer, httptest.NewTLSServer} {
		server, root := serve(fakecloud.New(fakecloud.GCE, fakecloud.Data{Name: "pear"})), rootfs.FS(t.TempDir())
		defer server.Close()
		read := func(c *Client) {
			defer c.Close()
			c.wire.Next.(*http.Transport).TLSClientConfig = server.Client().Transport.(*http.Transport).TLSClientConfig
			if instance, err := c.Instance(t.Context()); instance.Name != "pear" {
				t.Fatalf("%s: %v", server.URL, err)
			}
		}
		client, err := Open(Options{Cloud: "gce", URL: server.URL, Root: root})
		if err != nil {
			t.Fatal(err)
		}
		read(client)
		written := state.Generation{
			Number: 1, Steps: step.Set{step.Disks},
			Input: cloud.Input{Cloud: client.Cloud, Endpoint: client.Endpoint()},
		}
		stored, err := state.ParseGeneration(written.File().Data)
		if err != nil {
			t.Fatal(err)
		}
		read(Reopen(stored.Input, root))
	}
}

func TestInterruptions(t *testing.T) {
	const date = "2000-01-01T00:02:00Z"
	for _, c := range []struct{ cloud, path, body, want string }{
		{
			"aws", fakecloud.Spot, `{"action": "stop", "time": "` + date + `"}`,
			"[spot interruption: stop at " + date + "]",
		},
		{"aws", fakecloud.Rebalance, `{"noticeTime": "` + date + `"}`, "[rebalance recommendation]"},
		{"aws", fakecloud.Lifecycle, "Terminated", "[its group terminates it]"},
		{"aws", fakecloud.Spot, "junk", "fault"},
		{"gce", fakecloud.Preempted, "TRUE", "[preempted at 2000-01-01T00:00:30Z]"},
		{"gce", fakecloud.Maintenance, "MIGRATE_ON_HOST_MAINTENANCE", "[live migration for host maintenance]"},
		{"gce", fakecloud.Maintenance, "junk", "fault"},
	} {
		synctest.Test(t, func(t *testing.T) {
			instance := fakecloud.New(c.cloud, fakecloud.Data{})
			instance.Announce(c.path, c.body)
			client := At(cloud.Name(c.cloud), cloud.Endpoint{}, "")
			client.wire.Next = fakecloud.Transport{Handler: instance}
			var seen []string
			go client.WatchInterruptions(t.Context(),
				func(all []cloud.Interruption) { seen = append(seen, fmt.Sprint(all)) },
				func(error) { seen = append(seen, "fault") })
			synctest.Wait()
			if !slices.Contains(seen, c.want) {
				t.Errorf("%s at %s: saw %q", c.body, c.path, seen)
			}
		})
	}
}
