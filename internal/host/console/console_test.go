package console

import (
	"os"
	"testing"
)

func TestALineIsAppendedOnlyToAConsoleThatExists(t *testing.T) {
	device := t.TempDir() + "/console"
	write(device, "lost")
	if _, err := os.Stat(device); err == nil {
		t.Error("the console was created")
	}
	if err := os.WriteFile(device, []byte("first\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	write(device, "second")
	if got, err := os.ReadFile(device); string(got) != "first\nsecond\n" {
		t.Errorf("got %q, %v", got, err)
	}
}
