package agent

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"nodeagent/internal/api"
	"nodeagent/internal/await"
	"nodeagent/internal/config/settings"
	"nodeagent/internal/host/facts"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/node/status"
	"nodeagent/internal/plan/step"
	"nodeagent/internal/policy"
	"nodeagent/internal/state"
	"nodeagent/internal/state/store"
	"nodeagent/internal/text/problem"
)

const (
	// tellPause lets what changes together go into one report.
	tellPause = 200 * time.Millisecond
	// inputPatience is how long a daemon that has just started reports nothing, for want of its input.
	inputPatience = 30 * time.Second
	mostEvents    = 16
)

// teller is what the host has to tell its cluster, beside its state. Nothing waits for its lock for long.
type teller struct {
	mu sync.Mutex
	// wants is the ID of the newest document, and image the instance's.
	wants, image string
	// queued is the turn that a change waits for, and begun the one that a job is in.
	queued, begun state.Slot
	draining      bool
	// fault and unread are the report's.
	fault, unread string
	// invalid is told in place of the last error, if that is about the input.
	invalid string
	events  []api.Event
	// running is the document of the generation that was written at a time.
	running   api.Document
	runningOf time.Time
	// node is the Node as it was last seen, or nil.
	node *policy.Node
	// retried is the word of the last fleet retry for the masters, and heeded the last token that Released has told of.
	retried, heeded string

	// sending is held from the making of a report until it has been sent, so that none overtakes a newer one.
	sending sync.Mutex
	news    chan struct{}
}

func (t *teller) update(change func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	change()
	signal(t.news)
}

// locked is update for what calls for no report.
func (t *teller) locked(do func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	do()
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (a *Agent) resolved(snap cloud.Input) settings.Result {
	return settings.Resolve(settings.Input{Input: snap, Steps: step.All(), Now: a.Clock.Now()})
}

// documentOf names an input as its whole pool does, whatever credentials a rollback has kept.
func (a *Agent) documentOf(snap cloud.Input) api.Document {
	if snap.Documents == nil {
		return api.Document{}
	}
	snap.Pinned = nil
	r := a.resolved(snap)
	d := api.Document{ID: r.DocumentID()}
	for _, u := range r.DocumentURLs {
		if snap.Versions[u.String()] == "" {
			return api.Document{ID: d.ID}
		}
		d.Versions = append(d.Versions, snap.Versions[u.String()])
		d.Source = fmt.Sprintf("%.5x", sha256.Sum256([]byte(d.Source+u.String())))
	}
	return d
}

// Want notes the newest input, valid or not.
func (a *Agent) Want(snap cloud.Input) {
	id := a.documentOf(snap).ID
	a.teller.update(func() {
		if id != a.teller.wants {
			a.teller.queued = state.Slot{}
		}
		a.teller.wants, a.teller.image = id, snap.Instance.Image
	})
}

// CannotRead notes why the host cannot look at its input, or with "" that it can. The first reason stands,
// so that an outage costs two reports.
func (a *Agent) CannotRead(why string) {
	t, changed := &a.teller, false
	t.locked(func() { changed = (why == "") != (t.unread == "") })
	if changed {
		t.update(func() { t.unread = oneLine(why) })
	}
}

// placesOf says where the input is invalid, or is "". A problem's message may quote a secret that
// has been put in the wrong place, and all who may read Nodes would see that.
func placesOf(err error) string {
	problems, _ := errors.AsType[problem.List](err)
	var places []string
	for _, p := range problems {
		if p.Severity == problem.Error {
			places = append(places, cmp.Or(problem.Problem{Place: p.Place}.String(), "its start"))
		}
	}
	if places == nil {
		return ""
	}
	return oneLine("the input is invalid at " + strings.Join(slices.Compact(places), ", ") +
		"; nodeagent validate, and the host's console, say why")
}

// RecordEvent has an Event made, as soon as the cluster can be told.
func (a *Agent) RecordEvent(warning bool, reason, message string) {
	t := &a.teller
	t.update(func() {
		t.events = append(t.events[max(len(t.events)+1-mostEvents, 0):],
			api.Event{Warning: warning, Reason: reason, Message: oneLine(message)})
	})
}

// standing returns what the host would report now.
func (a *Agent) standing(st *state.State) api.Report {
	record, notice := a.Status.Current(), status.ReadInterruption(a.Root)
	s := policy.Standing{
		Phase: record.Change, Failed: record.State == status.Failed, Paused: a.Root.Exists(state.PausedPath),
		Report: api.Report{
			Agent: a.Version, Kernel: facts.Kernel(a.Root), Error: oneLine(record.LastError),
			Interruption: notice.Text, Leaving: notice.Draining, Returns: notice.Returns,
		},
	}
	if !record.ChangeDue.IsZero() {
		s.Phase = cmp.Or(s.Phase, policy.Waiting)
	}
	g, _ := store.Generation(a.Root, st.Current) // then it is not known what runs
	t := &a.teller
	t.locked(func() {
		if !g.Time.Equal(t.runningOf) || t.running.ID == "" {
			t.running, t.runningOf = a.documentOf(g.Input), g.Time
		}
		s.Running, s.Wants, s.Fault = t.running, cmp.Or(t.wants, t.running.ID), t.fault
		s.Image = cmp.Or(t.image, g.Input.Instance.Image, facts.Image(a.Root))
		s.Queued, s.Begun, s.Draining = t.queued, t.begun, t.draining
		s.Unread = t.unread
		s.Invalid, s.Error = t.invalid != "", cmp.Or(t.invalid, s.Error)
		if t.node != nil {
			s.Granted = t.node.Slot
		}
	})
	return policy.ReportOf(st, s)
}

// tell brings the Node's report up to date, and makes the Events that are due. With nothing new it writes nothing.
func (a *Agent) tell(ctx context.Context) error {
	st, err := a.peek()
	if err != nil || st.Current == 0 {
		return err
	}
	cluster := a.Cluster(st.Node)
	defer cluster.Close()
	if err := a.sendReport(ctx, cluster); err != nil {
		return err
	}
	var events []api.Event
	t := &a.teller
	t.locked(func() { events, t.events = t.events, nil })
	for i, event := range events {
		if err := cluster.RecordEvent(ctx, event); err != nil {
			t.locked(func() { t.events = slices.Concat(events[i:], t.events) })
			return err
		}
	}
	return nil
}

func (a *Agent) sendReport(ctx context.Context, cluster Cluster) error {
	t := &a.teller
	t.sending.Lock()
	defer t.sending.Unlock()
	st, err := a.peek()
	if err != nil {
		return err
	}
	var node *policy.Node
	t.locked(func() { node = t.node })
	if node == nil {
		node = new(policy.Node)
		*node, err = cluster.OwnNode(ctx)
	}
	report := a.standing(st)
	staged := policy.NeedsSlot(st.Node.Fleet) || report.Rules.Limit != ""
	if err != nil || node.UID == "" || (reflect.DeepEqual(report, node.Report) && staged == node.Staged) {
		return err
	}
	return cluster.ReportStatus(ctx, node.Report, report, staged)
}

// tellOnce is for a command, whose work is done by now. A daemon tells what that has left.
func (a *Agent) tellOnce(ctx context.Context) {
	if !a.Live || a.Daemon || !a.Steps.Has(step.Services) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if store.Daemon(a.Root) == 0 {
		_ = a.tell(ctx) // status has all that it would have said
	}
}

// KeepTelling reports to the cluster until ctx ends. Nothing else waits for it.
func (a *Agent) KeepTelling(ctx context.Context) {
	t, began := &a.teller, time.Now()
	for pause := tellPause; a.Live && await.Sleep(ctx, pause); {
		var ready bool
		t.locked(func() { ready = t.node != nil && (t.wants != "" || time.Since(began) > inputPatience) })
		var again <-chan time.Time
		switch {
		case ready && a.tell(ctx) != nil: // an outage shows in status
			pause = min(2*pause, maxWatchPause)
			continue
		case !ready:
			again = time.After(inputPatience)
		}
		select {
		case <-ctx.Done():
		case <-t.news:
		case <-again:
		}
		pause = tellPause
	}
}
