package command

import (
	"errors"
	"fmt"
	"os/exec"
	"testing"
)

func TestRun(t *testing.T) {
	for _, c := range []struct{ script, out, err string }{
		{`echo " $0 "; echo noise >&2`, "$HOME; *", "<nil>"},
		{"echo partial; echo usage >&2; echo cause >&2; exit 3", "partial", "sh: exit status 3: cause"},
		{"exit 4", "", "sh: exit status 4"},
	} {
		out, err := Run(t.Context(), "/bin/sh", "-c", c.script, "$HOME; *")
		if _, exited := errors.AsType[*exec.ExitError](err); out != c.out || fmt.Sprint(err) != c.err ||
			exited != (err != nil) {
			t.Errorf("%s: got %q, %v", c.script, out, err)
		}
	}
}
