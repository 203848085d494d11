package ctr

import (
	"os"
	"testing"

	"nodeagent/internal/plan"
)

func TestRunUsesThePlansToolsOrTheDefaults(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(dir+"/ctr", []byte("#!/bin/sh\necho default \"$@\"\n"), 0o700); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", dir)
	for want, tools := range map[string]plan.Tools{
		"default --namespace k8s.io version":           {},
		"--namespace k8s.io --address /c.sock version": {Ctr: "/bin/echo", ContainerdSocket: "/c.sock"},
	} {
		if got, err := Run(t.Context(), tools, "version"); got != want || err != nil {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	}
}
