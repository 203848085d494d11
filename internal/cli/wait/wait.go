// Package wait is `nodeagent wait`. It reads the state and lists Nodes.
package wait

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"nodeagent/internal/await"
	"nodeagent/internal/config/kube"
	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/kube/client"
	"nodeagent/internal/kube/records"
	"nodeagent/internal/plan"
	"nodeagent/internal/state"
	"nodeagent/internal/state/store"
	"nodeagent/internal/text/problem"
)

// ForNodes waits, on a master, until want nodes are Ready. Masters do not count. If want is 0, it uses NUM_NODES.
func ForNodes(ctx context.Context, log *zap.Logger, root rootfs.FS, want int, progress io.Writer) error {
	st, err := store.Load(root)
	if err != nil && !errors.Is(err, state.ErrCorrupt) {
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
	wait := await.Wait{Log: log, What: fmt.Sprintf("%d nodes to be Ready", want), Pace: await.Every(time.Second)}
	return wait.Until(ctx, func(ctx context.Context) error {
		api, err := client.Factory{Read: os.ReadFile}.Open(plan.AgentKubeconfig)
		if err != nil {
			return err
		}
		defer api.Close()
		nodes, err := api.Core.Nodes().List(ctx, metav1.ListOptions{LabelSelector: "!" + kube.ControlPlane})
		if err != nil {
			return client.Explain(err)
		}
		ready, reasons := tally(nodes.Items, want)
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

func tally(nodes []corev1.Node, want int) (ready int, reasons []string) {
	const maxReasons = 20
	for _, node := range nodes {
		if c := records.ReadyCondition(&node); c.Status == "True" {
			ready++
		} else if len(reasons) < maxReasons {
			reasons = append(reasons, node.Name+" is not Ready: "+c.Message)
		}
	}
	if len(nodes) < want {
		reasons = append(reasons, fmt.Sprintf("%d have not registered", want-len(nodes)))
	}
	return ready, reasons
}
