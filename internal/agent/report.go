package agent

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"nodeagent/internal/await"
	"nodeagent/internal/host/motd"
	"nodeagent/internal/node/outcome"
	"nodeagent/internal/node/status"
	"nodeagent/internal/plan"
	"nodeagent/internal/plan/step"
	"nodeagent/internal/policy"
	"nodeagent/internal/state"
	"nodeagent/internal/state/store"
)

const inProgressLine = "set-up is in progress; see nodeagent status"

func (a *Agent) setMotd(line string) {
	if !a.Steps.Has(step.Services) {
		return
	}
	if err := motd.Set(a.Root, line); err != nil {
		a.warn("the motd is not updated: " + err.Error())
	}
}

func (a *Agent) inProgress() { a.setMotd(inProgressLine) }

// Report tells the status, the motd, the metrics and the world outside the VM how a run ended. It returns o.
func (a *Agent) Report(ctx context.Context, o outcome.Outcome) outcome.Outcome {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	st, err := a.peek()
	if err != nil {
		st = state.New()
	}
	worked := len(st.Good) > 0
	activity := o.Activity(worked)
	if o.Result == outcome.Done {
		a.Status.Mark(status.Booted)
	}
	line := "ready, Kubernetes " + st.Node.Version
	switch {
	case activity == status.Failed:
		line = fmt.Sprintf("failed at step %s; see nodeagent doctor", cmp.Or(o.Step, "metadata"))
	case !a.Live:
		line = "files ready, Kubernetes " + st.Node.Version + " not started"
	}
	if a.Status.Writing() && a.motdIsOutdated(o, worked) { // before the status, which says that all is written
		a.setMotd(line)
	}
	invalid := placesOf(o.Err)
	a.teller.update(func() { a.teller.invalid = invalid })
	a.Status.Update(func(r *status.Record) {
		r.State, r.Change, r.LastError, r.Awaiting = activity, o.Phase(), "", nil
		if o.Err != nil {
			r.LastError = o.Err.Error()
		}
	})
	if !a.Status.Writing() {
		return o
	}
	if text := fmt.Sprint(o.Err); o.Phase() != policy.Refused {
		a.refusal = ""
	} else if text != a.refusal {
		a.refusal = text
		a.RecordEvent(true, "Refused", cmp.Or(invalid, text))
	}
	_, failed := st.Held()
	a.watcher.update(func() { a.watcher.held = failed })
	a.WriteMetrics(ctx)
	a.tellOnce(ctx)
	if a.Steps.Has(step.Services) {
		a.announce(ctx, line, o.Err)
	}
	return o
}

// motdIsOutdated holds that a refusal changes no file, unless it leaves that line untrue.
func (a *Agent) motdIsOutdated(o outcome.Outcome, worked bool) bool {
	text, _ := a.Root.ReadFile(plan.Motd) // then it says nothing
	switch {
	case bytes.Contains(text, []byte(inProgressLine)):
		return true
	case o.Result == outcome.Invalid:
		return !worked && a.Daemon
	case o.Result == outcome.Refused:
		return !worked
	}
	return o.Step != ""
}

// announce writes one line where it can be read without logging in.
func (a *Agent) announce(ctx context.Context, line string, err error) {
	if err != nil {
		line = oneLine(line + ": " + err.Error())
	}
	if line == a.announced || (!a.Live && !a.Daemon) {
		return
	}
	a.announced = line
	a.Host.Console("nodeagent: " + line)
	if a.Source != nil {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		_ = a.Source.Publish(ctx, line) // it is refused where guest attributes are off
	}
}

// consoleDelay keeps the waits of an ordinary boot off the console.
const consoleDelay = 4 * time.Second

// Observe tells the status of a wait, and the console of one that lasts, once for each reason.
func (a *Agent) Observe(p await.Progress) {
	a.Status.Await(p)
	if p.Reason == "" || time.Since(p.Since) < consoleDelay {
		return
	}
	if line := oneLine("waiting for " + p.What + ": " + p.Reason); a.awaited.Swap(line) != line {
		a.Host.Console("nodeagent: " + line)
	}
}

func oneLine(text string) string {
	line := strings.Join(strings.Fields(text), " ")
	return strings.ToValidUTF8(line[:min(len(line), 1000)], "")
}

// View returns the state of the host now.
func (a *Agent) View(ctx context.Context) (status.View, error) {
	return status.Collect(ctx, a.Root, a.Health)
}

// WriteMetrics refreshes the Prometheus text file.
func (a *Agent) WriteMetrics(ctx context.Context) {
	view, err := a.View(ctx)
	if err == nil && view.Node != state.Unreachable.String() { // then it is not the host's fault, nor can it be told
		a.teller.update(func() { a.teller.fault = oneLine(view.Fault) })
	}
	path := cmp.Or(a.MetricsFile, store.RunDir(a.Root)+"/nodeagent.prom")
	old, _ := a.Root.ReadFile(path) // one that cannot be read is rewritten
	if text := view.Metrics(a.Clock.Now()); err == nil && !bytes.Equal(old, text) {
		err = a.Root.WriteFile(path, text, 0o644)
	}
	if err != nil && ctx.Err() == nil {
		a.Log.Warn("the metrics are not updated: " + err.Error())
	}
}
