package kernel

import (
	"strings"
	"testing"

	"nodeagent/test/isolated"
)

func TestOneBadSysctlDoesNotStopTheOthers(t *testing.T) {
	if !isolated.Enter(t) {
		return
	}
	const ttl, missing = "net.ipv4.ip_default_ttl", "net.ipv4.absent"
	failures := Prepare(t.Context(), []string{"proc"}, map[string]string{missing: "1", ttl: "77"})
	if len(failures) != 1 || !strings.Contains(failures[0].Error(), missing) {
		t.Errorf("got the failures %v", failures)
	}
	if Sysctl(ttl) != "77" || Sysctl(missing) != "" {
		t.Errorf("got %q and %q", Sysctl(ttl), Sysctl(missing))
	}
}
