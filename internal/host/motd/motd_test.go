package motd

import (
	"errors"
	"testing"

	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/plan"
)

func TestSetKeepsTheImagesTextAndModeAndLink(t *testing.T) {
	for name, c := range map[string]struct{ before, line, want string }{
		"added":    {"Welcome", "ready", "nodeagent: ready\nWelcome"},
		"replaced": {"Welcome\nnodeagent: failed\n", "ready", "nodeagent: ready\nWelcome\n"},
		"removed":  {"nodeagent: failed\nWelcome\n", "", "Welcome\n"},
	} {
		root := rootfs.FS(t.TempDir())
		err := errors.Join(root.WriteFile("/run/motd", []byte(c.before), 0o640), root.Symlink("/run/motd", plan.Motd),
			Set(root, c.line))
		if err != nil {
			t.Fatal(err)
		}
		got, _ := root.ReadFile("/run/motd")
		if info, err := root.Stat(plan.Motd); string(got) != c.want || err != nil || info.Mode() != 0o640 {
			t.Errorf("%s: got %q, %v, %v", name, got, info, err)
		}
	}
}

func TestAFileWithOnlyTheAgentsLineIsRemoved(t *testing.T) {
	root := rootfs.FS(t.TempDir())
	if err := Set(root, "failed"); err != nil || !root.Exists(plan.Motd) {
		t.Fatalf("it was not created: %v", err)
	}
	if err := Set(root, ""); err != nil || root.Exists(plan.Motd) {
		t.Errorf("it was not removed: %v", err)
	}
}
