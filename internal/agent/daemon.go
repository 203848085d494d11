package agent

import (
	"context"
	"os"

	"nodeagent/internal/await"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/node/daemon"
	"nodeagent/internal/node/heartbeat"
	"nodeagent/internal/node/interruption"
	"nodeagent/internal/node/status"
	"nodeagent/internal/policy"
	"nodeagent/internal/state"
	"nodeagent/internal/state/store"
)

// RunDaemon keeps the node right until ctx ends. A value on hangUp makes it look again at once.
// The agent must have been built with Options.Daemon.
func (a *Agent) RunDaemon(ctx context.Context, hangUp <-chan os.Signal) error {
	l, interruptions := a.loop, a.newInterruptionHandler()
	l.Written = interruptions.Wake
	nodeChanged := make(chan struct{}, 1)
	background := []func(context.Context){interruptions.Run}
	metrics, heartbeatFile := status.MetricsFiles(l.Root, a.options.MetricsFile)
	if l.Live {
		heartbeats := heartbeat.New(heartbeat.Config{
			Once: l.Once, Root: l.Root, File: heartbeatFile, Now: l.Now, Self: l.States.Self,
			Connect: func(n state.Node) heartbeat.Cluster { return a.options.Machine.Cluster(n) },
		})
		responder := a.newResponder(ctx)
		background = append(background, heartbeats.Run, responder.Run, a.reportData)
		see := func(node *policy.Node) {
			heartbeats.SeeNode(node)
			responder.SeeNode(node) // It comes first, so that the next report has an answer that still stands.
			l.Reporter.SeeNode(node)
			l.Slots.SeeNode(node)
			if node == nil && store.Registration(l.Root).UID != "" { // Until the node has joined, every watch fails.
				l.Workloads.SeeOutage()
			}
			interruptions.SeeNode(node)
			await.Wake(nodeChanged)
		}
		watchNode := func(ctx context.Context) { l.Registrar.Watch(ctx, l.States.Self, see) }
		background = append(background, watchNode, l.Reporter.Run, l.Addons.Watch, l.Addons.Lead, l.Slots.WatchRetries)
		background = append(background, a.keepPublished,
			func(ctx context.Context) { l.Soak(ctx, func() { await.Wake(nodeChanged) }) },
			func(ctx context.Context) { l.Workloads.KeepImage(ctx, l.SettledPlan) })
	}
	err := daemon.Run(ctx, daemon.Config{
		Loop: l, Gatherer: a.gathererToApply(), Background: background, NodeChanged: nodeChanged,
		HangUp: hangUp, FreeMemory: a.options.Machine.Host.FreeMemory,
	})
	if err != nil || !l.Live {
		return err
	}
	return l.Root.Remove(metrics) // Nothing would keep them true. The heartbeat stays, and shows its age.
}

func (a *Agent) newInterruptionHandler() *interruption.Handler {
	l, announcements := a.loop, a.options.Machine.Interruptions(a.options.Source)
	return interruption.New(interruption.Config{
		Log: l.Log, Root: l.Root, Live: l.Live, Now: l.Now, Self: l.States.Self,
		Drainer: l.Drainer, Reporter: l.Reporter, Console: l.Console, Watch: announcements.WatchInterruptions,
		Complete: func(ctx context.Context, hook string) error {
			var in cloud.Input
			if g := a.Current(); g != nil {
				in = g.Input
			}
			client := a.options.Machine.Remote(a.options.Source, policy.SettingsOf(in, l.Now()).Proxy)
			defer client.Close()
			return client.CompleteLifecycleAction(ctx, hook)
		},
	})
}
