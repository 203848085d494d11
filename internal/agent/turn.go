package agent

import (
	"context"
	"os"
	"time"

	"nodeagent/internal/apply/rollout"
	"nodeagent/internal/kube/kubeapi"
	"nodeagent/internal/plan"
	"nodeagent/internal/state"
	"nodeagent/internal/sys/await"
)

// apiPatience outlasts the elections that another master's restart causes.
const apiPatience = 30 * time.Second

// takeTurn waits until no other master is restarting. One whose own API server
// is down has nothing to lose, and the change may be what mends it.
func (a *Agent) takeTurn(ctx context.Context, m *move, d *desired) error {
	if !m.st.Node.Shared || m.forced || len(m.st.Good) == 0 {
		return nil
	}
	change := ""
	if m.fresh {
		change = d.Digest()
	}
	answered := time.Now()
	err := a.withOwnAPI(ctx, "this master's turn to restart", func(ctx context.Context, api *kubeapi.Client) error {
		if server, err := a.Systemd.State(ctx, plan.APIServer); err != nil || server.Stopped() {
			return err
		}
		err := rollout.Take(ctx, api, m.st.Node.Name, change)
		if await.IsVerdict(err) {
			answered = time.Now()
		} else if err != nil && time.Since(answered) > apiPatience {
			a.Log.Warn("going on without a turn, since this master's API server is down: " + err.Error())
			return nil
		}
		return err
	})
	m.turn = err == nil
	return err
}

// endTurn also ends one that an interrupted run took.
func (a *Agent) endTurn(ctx context.Context, m *move, outcome error) {
	st, err := a.peek()
	// A trial that was interrupted keeps the turn, and goes on at the next run.
	if err != nil || !a.Root.Live() || !st.Node.Shared || st.Trial != nil || (outcome != nil && !m.turn) {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), apiPatience)
	defer cancel()
	err = a.withOwnAPI(ctx, "the API server, to end this master's turn", func(ctx context.Context, api *kubeapi.Client) error {
		return rollout.End(ctx, api, st.Node.Name, m.failed || rolledBack(st))
	})
	if err != nil {
		a.Log.Warn(err.Error())
	}
}

func rolledBack(st *state.State) bool { return st.Rejected != nil && st.Rejected.Reason != "" }

// withOwnAPI retries something on a master's own API server.
func (a *Agent) withOwnAPI(ctx context.Context, what string, do func(context.Context, *kubeapi.Client) error) error {
	api, err := kubeapi.Open(os.ReadFile, plan.AgentKubeconfig)
	if err != nil { // the login has drifted, and waiting would keep it from being repaired
		a.warn("not waiting for " + what + ": " + err.Error())
		return nil
	}
	defer api.Close()
	return await.Wait{Log: a.Log, What: what, Pace: await.Every(time.Second)}.Until(ctx, func(ctx context.Context) error { return do(ctx, api) })
}
