// Package judged_test has the real programs judge what the agent accepts and writes for them.
package judged_test

import (
	"time"

	"nodeagent/internal/cli/cluster"
	"nodeagent/internal/config/kube"
	"nodeagent/internal/config/settings"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/plan"
	"nodeagent/internal/plan/step"
	"nodeagent/internal/render/node"
	"nodeagent/internal/text/problem"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

var nodeDoc = func() string {
	docs, _, err := cluster.New(cluster.Options{Name: "orchard", Master: "master.test"}, time.Now())
	return string(must(docs, err)[1].Data)
}()

// resolve reads a node's document with further lines.
func resolve(version kube.Version, lines string) settings.Result {
	text := cloud.Text{Source: "kube-env", Data: []byte(nodeDoc + "HOSTNAME_OVERRIDE: node\n" + lines)}
	return settings.Resolve(settings.Input{
		Input: cloud.Input{Local: true, Documents: []cloud.Text{text}},
		Steps: step.Set{step.Services}, Version: version, Now: time.Now(), Offline: true,
	})
}

// render returns a node's files even if they have problems.
func render(s settings.Result, host plan.Host) (*plan.Plan, problem.List) {
	p := &plan.Plan{}
	return p, append(s.Problems, node.Build(p, s, host, nil)...)
}
