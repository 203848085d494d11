package metadata

import (
	"errors"
	"net/http"
	"testing"

	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/metadata/clouds"
	"nodeagent/internal/metadata/service"
)

func TestDetection(t *testing.T) {
	const ec2ish = "EC2A1B2C-0000-4000-8000-000000000000"
	for _, c := range []struct {
		dmi  map[string]string
		want cloud.Name
	}{
		{map[string]string{"product_name": "Google Compute Engine"}, "gce"},
		{map[string]string{"board_vendor": "Amazon EC2"}, "aws"},
		{map[string]string{"sys_vendor": "Xen", "bios_version": "4.2.amazon"}, "aws"},
		{map[string]string{"sys_vendor": "Xen", "product_uuid": ec2ish}, "aws"},
		{map[string]string{"product_name": "OpenStack Nova", "product_uuid": ec2ish}, "openstack"},
		{map[string]string{"chassis_asset_tag": "OpenTelekomCloud"}, "openstack"},
		{map[string]string{"sys_vendor": "QEMU", "product_uuid": ec2ish}, ""},
	} {
		root := rootfs.FS(t.TempDir())
		for name, value := range c.dmi {
			if err := root.WriteFile("/sys/class/dmi/id/"+name, []byte(value+"\n"), 0o444); err != nil {
				t.Fatal(err)
			}
		}
		if got, err := choose(Options{Cloud: "auto", Root: root}); got != c.want || (err != nil) != (c.want == "") {
			t.Errorf("%v: got %q, %v", c.dmi, got, err)
		}
	}
}

// unsent looks at a request and does not send it.
type unsent struct{ url string }

func (u *unsent) RoundTrip(r *http.Request) (*http.Response, error) {
	u.url = r.URL.String()
	return nil, errors.New("not sent")
}

func TestDefaultEndpoints(t *testing.T) {
	for name, want := range map[string]string{
		"gce":       "http://169.254.169.254/computeMetadata/v1/instance/?recursive=true",
		"aws":       "http://169.254.169.254/latest/api/token",
		"openstack": "http://169.254.169.254/openstack/latest/meta_data.json",
	} {
		client, err := Open(Options{Cloud: name, Root: rootfs.FS(t.TempDir())})
		if err != nil {
			t.Fatal(err)
		}
		seen := &unsent{}
		client.wire.Next = seen
		if _, err := client.Instance(t.Context()); err == nil || seen.url != want {
			t.Errorf("%s asks %s (%v)", name, seen.url, err)
		}
	}
}

func TestTheTwoListsOfCloudsAgree(t *testing.T) {
	if len(providers) != len(clouds.All()) {
		t.Errorf("%d sources for the clouds %v", len(providers), clouds.Names())
	}
	for _, c := range clouds.All() {
		p := providerOf(c.Name)
		if p == nil {
			t.Fatalf("%s has no source", c.Name)
		}
		_, identifies := p.Open(service.NewWire(nil), rootfs.FS(t.TempDir())).(service.Identity)
		if needs := c.Identity != nil || c.VolumeName != nil || c.Bucket.Scheme != ""; identifies != needs {
			t.Errorf("%s needs an identity: %t, and its source has one: %t", c.Name, needs, identifies)
		}
	}
}
