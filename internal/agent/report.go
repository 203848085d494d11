package agent

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"

	"nodeagent/internal/apply/motd"
	"nodeagent/internal/apply/rollout"
	"nodeagent/internal/plan"
	"nodeagent/internal/plan/step"
	"nodeagent/internal/state"
	"nodeagent/internal/text/problem"
	"nodeagent/internal/verify/status"
)

// ErrScript marks a failure of the user's script, which leaves the node as it is.
var ErrScript = errors.New("k8s-user-startup-script")

func (a *Agent) setMotd(line string) {
	if !a.Steps.Has(step.Services) {
		return
	}
	if err := motd.Set(a.Root, line); err != nil {
		a.warn("the motd is not updated: " + err.Error())
	}
}

func (a *Agent) inProgress() { a.setMotd("set-up is in progress; see nodeagent status") }

// Report tells the status, the motd, the metrics and the world outside the VM how a run ended.
func (a *Agent) Report(ctx context.Context, err error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	st, loadErr := a.peek()
	if loadErr != nil {
		st = &state.State{}
	}
	refused := errors.As(err, new(problem.List))
	// The node is as it was, or back on the generation that it had.
	runsOn := errors.Is(err, ErrHeld) || errors.Is(err, rollout.ErrHalted) || (refused && len(st.Good) > 0)
	line := "ready, Kubernetes " + st.Node.Version
	switch {
	case err != nil && !runsOn:
		line = fmt.Sprintf("failed at step %s; see nodeagent doctor", cmp.Or(a.step, "metadata"))
	case !a.Root.Live():
		line = "files ready, Kubernetes " + st.Node.Version + " not started"
	}
	if err == nil {
		a.Status.Mark(status.Booted)
	}
	a.Status.Update(func(r *status.Record) {
		r.State, r.LastError, r.Awaiting = status.Ready, "", nil
		if err != nil {
			r.LastError = err.Error()
		}
		if err != nil && !runsOn {
			r.State = status.Failed
		}
	})
	if !a.Status.Writing() {
		return
	}
	// Bad input changes no file, unless it leaves a line untrue.
	if (!refused && a.step != "") || (refused && !runsOn && a.Daemon) || a.motdSaysInProgress() {
		a.setMotd(line)
	}
	a.WriteMetrics(ctx)
	if a.Steps.Has(step.Services) {
		a.announce(ctx, line, err)
	}
	a.step = ""
}

func (a *Agent) motdSaysInProgress() bool {
	text, _ := a.Root.ReadFile(plan.Motd) // then it says nothing
	return bytes.Contains(text, []byte("nodeagent: set-up is in progress"))
}

// announce writes one line where it can be read without logging in.
func (a *Agent) announce(ctx context.Context, line string, err error) {
	if err != nil {
		line += ": " + strings.Join(strings.Fields(err.Error()), " ")
	}
	line = strings.ToValidUTF8(line[:min(len(line), 1000)], "")
	if line == a.announced || (!a.Root.Live() && !a.Daemon) {
		return
	}
	a.announced = line
	if a.Root.Live() {
		if console, err := os.OpenFile("/dev/console", os.O_WRONLY|os.O_APPEND|syscall.O_NOCTTY|syscall.O_NONBLOCK, 0); err == nil {
			_ = console.SetWriteDeadline(time.Now().Add(time.Second)) // a stalled serial port must not hold up the agent
			fmt.Fprintln(console, "nodeagent: "+line)
			console.Close()
		}
	}
	if a.Source != nil {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		_ = a.Source.Publish(ctx, line) // it is refused where guest attributes are off
	}
}

// WriteMetrics refreshes the Prometheus text file.
func (a *Agent) WriteMetrics(ctx context.Context) {
	view, err := status.Collect(ctx, a.Root, &a.Systemd)
	path := cmp.Or(a.MetricsFile, state.RunDir(a.Root)+"/nodeagent.prom")
	if old, _ := a.Root.ReadFile(path); err == nil && !bytes.Equal(old, view.Metrics()) { // one that cannot be read is rewritten
		err = a.Root.WriteFile(path, view.Metrics(), 0o644)
	}
	if err != nil && ctx.Err() == nil {
		a.Log.Warn("the metrics are not updated: " + err.Error())
	}
}
