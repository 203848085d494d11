package main

import (
	"slices"
	"strings"
	"testing"

	"nodeagent/internal/metadata/clouds"
	"nodeagent/test/tools"
)

func list(t *testing.T, args ...string) []string {
	out, err := tools.Run(t.Context(), append([]string{"go", "list"}, args...)...)
	if err != nil {
		t.Fatal(err)
	}
	return strings.Fields(out)
}

func TestResolveRenderAndDecideDoNoIO(t *testing.T) {
	pure := strings.Fields(`config/cloudconfig config/containerd config/kubeenv config/scheduler config/settings
		api rollout config/kube kube/kubeconfig metadata/cloud metadata/clouds pillar pki plan plan/step policy
		render render/master render/node state text/pattern text/problem text/tree text/yamltext units
		upstream`)
	for _, name := range clouds.Names() {
		pure = append(pure, "metadata/"+name)
	}
	effects := []string{
		"os", "os/exec", "syscall", "net/http", "path/filepath", "golang.org/x/sys/unix", "go.uber.org/zap",
	}
	for _, name := range pure {
		for _, imported := range list(t, "-f", `{{join .Imports " "}}`, "nodeagent/internal/"+name) {
			own, ok := strings.CutPrefix(imported, "nodeagent/internal/")
			if slices.Contains(effects, imported) || (ok && !slices.Contains(pure, own)) {
				t.Errorf("%s imports %s", name, imported)
			}
		}
	}
}
