package agent

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"nodeagent/internal/await"
	"nodeagent/internal/config/kube"
	"nodeagent/internal/kube/kubeapi"
	"nodeagent/internal/plan"
	"nodeagent/internal/text/problem"
)

// AwaitNodes waits, on a master, until so many nodes are Ready. Masters do not
// count. If want is 0 it is NUM_NODES.
func (a *Agent) AwaitNodes(ctx context.Context, want int, progress io.Writer) error {
	st, err := a.peek()
	if err != nil {
		return err
	}
	if want == 0 {
		want = st.Node.Expected
	}
	switch {
	case !st.Node.Master:
		return problem.New(problem.Place{}, "wait runs on a master that has booted, and this host is none")
	case want <= 0:
		return problem.New(problem.Place{Name: "--nodes"},
			"give the number of nodes to wait for, since NUM_NODES is not set")
	}
	shown := ""
	wait := await.Wait{Log: a.Log, What: fmt.Sprintf("%d nodes to be Ready", want), Pace: await.Every(time.Second)}
	return wait.Until(ctx, func(ctx context.Context) error {
		api, err := kubeapi.Open(os.ReadFile, plan.AgentKubeconfig)
		if err != nil {
			return err
		}
		defer api.Close()
		nodes, err := kubeapi.List[kubeapi.Node](ctx, api, "/api/v1/nodes?labelSelector=%21"+kube.ControlPlane)
		if err != nil {
			return err
		}
		ready, reasons := tally(nodes, want)
		if line := fmt.Sprintf("%d/%d Ready", ready, want); line != shown {
			shown = line
			fmt.Fprintln(progress, line)
		}
		if ready < want {
			return await.NotYet("%s; %s", shown, strings.Join(reasons, "; "))
		}
		return nil
	})
}

func tally(nodes []kubeapi.Node, want int) (ready int, reasons []string) {
	const maxReasons = 20
	for _, node := range nodes {
		if c := node.Ready(); c.Status == "True" {
			ready++
		} else if len(reasons) < maxReasons {
			reasons = append(reasons, node.Metadata.Name+" is not Ready: "+c.Message)
		}
	}
	if len(nodes) < want {
		reasons = append(reasons, fmt.Sprintf("%d have not registered", want-len(nodes)))
	}
	return ready, reasons
}
