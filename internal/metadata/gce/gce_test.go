package gce

import "testing"

func TestCanonicalServiceAccount(t *testing.T) {
	for address, want := range map[string]string{
		"Nodes@orchard.iam.gserviceaccount.com":            "nodes@orchard.iam.gserviceaccount.com",
		"nodes@orchard.iam.gserviceaccount.com.other.test": "",
		"person@example.com":                               "",
	} {
		if got := identity.Canonical(address); got != want {
			t.Errorf("%s: got %q", address, got)
		}
	}
}
