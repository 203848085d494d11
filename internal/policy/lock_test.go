package policy

import (
	"errors"
	"testing"
	"time"
)

func TestMastersTakeTheLockOneAtATime(t *testing.T) {
	var r Lock
	now := time.Now()
	take := func(self, change, want string) {
		t.Helper()
		next, err := r.Take(self, change, now)
		got := "waits"
		if errors.Is(err, ErrHalted) {
			got = "halts"
		} else if err == nil {
			got, r = "goes", next
		}
		if got != want {
			t.Fatalf("%s %s with %q, in %+v", self, got, change, r)
		}
	}
	take("a", "bad", "goes")
	r = r.End("b", false)
	take("b", "bad", "waits")
	take("a", "bad", "goes") // after an interruption
	r = r.End("a", true)
	take("b", "bad", "halts")
	take("b", "", "goes") // it still renews its certificates
	r = r.End("b", false)
	take("c", "bad", "halts")

	r = r.End("a", false) // its document has changed, so the same may be tried anew
	take("c", "bad", "goes")
	now = now.Add(lockTimeout)
	take("a", "bad", "halts")
	take("a", "mended", "goes")
}
