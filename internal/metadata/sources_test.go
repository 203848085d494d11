package metadata

import (
	"testing"

	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/test/fakecloud"
)

func TestEachSourceReadsItsCloud(t *testing.T) {
	for name, providerID := range map[string]string{
		fakecloud.GCE: "gce://orchard/zone-1a/pear", fakecloud.AWS: "aws:///zone-1a/i-00000000000000007",
		fakecloud.OpenStack: "openstack:///ec200000-0000-4000-8000-000000000007",
	} {
		client := At(cloud.Name(name), cloud.Endpoint{}, rootfs.FS(t.TempDir()))
		client.wire.Next = fakecloud.Transport{Handler: fakecloud.New(name, fakecloud.Data{
			Name: "pear", Zone: "zone-1a", Serial: 7, UserData: "MAX_PODS: 7\n",
			Attributes: map[string]string{"a": "b"},
		})}
		in, err := client.Instance(t.Context())
		if in.Name != "pear" || in.Zone != "zone-1a" || in.ProviderID != providerID {
			t.Errorf("%s: got %+v, %v", name, in, err)
		}
		for item, want := range map[cloud.Item]string{
			{Kind: cloud.Document}: "MAX_PODS: 7\n", {Kind: cloud.Attribute, Name: "a"}: "b",
			{Kind: cloud.Attribute, Name: "absent"}: "",
		} {
			if got, err := client.Get(t.Context(), item); string(got) != want || err != nil {
				t.Errorf("%s: %v is %q, %v", name, item, got, err)
			}
		}
	}
}
