package source

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"

	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/metadata/service"
	"nodeagent/test/fakecloud"
)

func launch(d fakecloud.Data) *source {
	wire := service.NewWire(nil)
	wire.Next = fakecloud.Transport{Handler: fakecloud.New(fakecloud.AWS, d)}
	return open(wire, "").(*source)
}

func TestAnInstanceWithoutARoleSaysSo(t *testing.T) {
	s := launch(fakecloud.Data{Fault: func(w http.ResponseWriter, r *http.Request) bool {
		if strings.Contains(r.URL.Path, "/iam/") {
			http.NotFound(w, r)
		}
		return strings.Contains(r.URL.Path, "/iam/")
	}})
	if _, err := s.RoleCredentials(t.Context()); !strings.Contains(fmt.Sprint(err), "needs an IAM role") {
		t.Errorf("got %v", err)
	}
}

func TestAnAbsentTagIsExplainedOnlyIfTagsAreOff(t *testing.T) {
	for _, off := range []bool{true, false} {
		tag := cloud.Item{Kind: cloud.Attribute, Name: "a-b"}
		why := launch(fakecloud.Data{TagsOff: off}).WhyAbsent(t.Context(), tag)
		if strings.Contains(why, "put A_B in the kube-env") != off {
			t.Errorf("tags are off: %t, and got %q", off, why)
		}
	}
}

func TestOnlyPendingMaintenanceIsAnInterruption(t *testing.T) {
	const event = `[{"Code": "system-reboot", "State": %q, "NotBefore": "1 Dec 1999 09:00:00 GMT", "NotAfter": %q}]`
	synctest.Test(t, func(t *testing.T) {
		for body, want := range map[string]string{
			fmt.Sprintf(event, "active", ""): "[scheduled maintenance: " +
				"system-reboot at 1999-12-01T09:00:00Z] true",
			fmt.Sprintf(event, "active", "2 Dec 1999 09:00:00 GMT"): "[] true",
			fmt.Sprintf(event, "canceled", ""):                      "[] true",
			fmt.Sprintf(event, "unknown", ""):                       "[] false",
		} {
			if got := fmt.Sprint(scheduled([]byte(body))); got != want {
				t.Errorf("%s: got %s", body, got)
			}
		}
	})
}
