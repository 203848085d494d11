package openstack

import (
	"strings"
	"testing"

	"nodeagent/internal/config/cloudconfig"
	"nodeagent/internal/metadata/cloud"
)

func TestTheControllerNeedsALoginAndForRoutesARouter(t *testing.T) {
	for _, c := range []struct {
		sections cloudconfig.Sections
		routes   bool
		want     string
	}{
		{nil, false, "OS_AUTH_URL"},
		{cloudconfig.Sections{global: {}}, true, "router-id"},
		{cloudconfig.Sections{global: {}}, false, ""},
	} {
		got := controller.Lacks(cloud.Brief{Routes: c.routes}, c.sections)
		if !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}
