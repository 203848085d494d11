// Package isolated runs a test in new network and mount namespaces, so that it can change the real kernel's
// firewall, links and mounts without touching the machine's own.
package isolated

import (
	"errors"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"nodeagent/test/tools"
)

const marker = "NODEAGENT_ISOLATED_TEST"

// Enter reports whether the top-level test t is running in the new namespaces. If it is not, Enter runs it again
// there, passes the result on to t and returns false. The test must then return.
func Enter(t *testing.T) bool {
	t.Helper()
	if os.Getenv(marker) == t.Name() {
		return true
	}
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), marker+"="+t.Name())
	// With Unshareflags, unlike Cloneflags, Go also makes all mounts private.
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS}
	out, err := cmd.CombinedOutput()
	switch {
	case errors.Is(err, syscall.EPERM):
		tools.Skip(t, "it needs root to create namespaces")
	case err != nil:
		t.Fatalf("%v\n%s", err, out)
	case !strings.Contains(string(out), "--- PASS: "+t.Name()+" "):
		t.Skipf("%s", out)
	}
	return false
}
