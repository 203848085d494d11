package keys

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"nodeagent/internal/await"
	"nodeagent/internal/cli/fleet"
	"nodeagent/internal/cloud/keystore"
	"nodeagent/internal/kube/client"
	"nodeagent/internal/kube/records"
	"nodeagent/internal/pki"
	"nodeagent/internal/plan"
	"nodeagent/internal/rollout"
	"nodeagent/internal/rotation"
	"nodeagent/internal/text/plain"
	"nodeagent/internal/text/problem"
)

const (
	// user is who the audit log names for the command's requests.
	user = "nodeagent:key-rotation"
	// loginLifetime is that of the command's certificate, whose key never leaves its memory.
	loginLifetime = 12 * time.Hour
	// patience is how long a state that takes a person must last before Run gives up. Hosts need some of that time to
	// notice new input.
	patience = 90 * time.Second
	// lookTimeout ends a look at the keys and the hosts that has stalled, as one does when a master dies.
	lookTimeout = time.Minute
	// collectInterval is how often the closing list is added to during a long wait.
	collectInterval = 10 * time.Minute
	// stepTimeout leaves time to rewrite a large cluster's objects.
	stepTimeout = time.Hour
)

// RotateOptions mirror the command line.
type RotateOptions struct {
	// Keys is empty for all that the cluster has.
	Keys            []rotation.Key
	Reverse         bool
	Skip            []string
	Evict, KeepPods bool
	// Until, if it is set, is the last phase to carry out.
	Until rotation.Phase
	// TokenWait is how long pods get to read their new tokens.
	TokenWait time.Duration
}

// Rotator takes a cluster through the phases of a rotation. All that it needs in order to resume is in the record.
type Rotator struct {
	RotateOptions
	// Store is nil if the keys are in Documents.
	Store     *keystore.Store
	Documents Documents
	// Connect returns a client that trusts the roots, and logs in with a certificate.
	Connect func(roots pki.Certs, login pki.Pair) (*client.Client, error)
	// OpenObject returns the object at a bucket's URL.
	OpenObject func(ctx context.Context, url string) (keystore.Object, error)
	Now        func() time.Time
	Out        io.Writer

	// opened is the sealed kube-env as it was last read.
	opened []byte
	// api has logged in for the CAs that loginFor names, at loginAt.
	api      *client.Client
	loginFor string
	loginAt  time.Time
	// reached is true once the cluster has answered, and following once this command has a rotation to follow.
	reached, following bool
	// concludesOnly is true if that rotation had reached its last phase before this command began.
	concludesOnly bool
	// announced and rewritten are the last steps that have been described, and in which objects have been rewritten.
	announced, rewritten int
	// grants holds the lines of the closing list, as of collectedAt.
	grants      []string
	collectedAt time.Time
	// renewed names the Secrets whose tokens this command has renewed.
	renewed []string
	// unremoved is why old versions are still in a bucket.
	unremoved error
	hosts     int
}

// Outcome is the result of a Step.
type Outcome struct {
	// Finished is true if the command has nothing more to do.
	Finished bool
	// Waiting says what the rotation waits for. Stuck is true if that will not come about by itself.
	Waiting string
	Stuck   bool
	// Otherwise lists what the user can do if the cause cannot be fixed.
	Otherwise []string
}

// view is the keys and the cluster at one moment.
type view struct {
	keyring
	api   *client.Client
	fleet rollout.Summary
	notes *notes
	// now is by the API server's clock.
	now time.Time
}

// resumes reports whether the last rotation still has work left.
func (v view) resumes() bool {
	return v.record.InProgress() || v.notes.open || slices.ContainsFunc(hostsOf(v.fleet, nil), func(h host) bool {
		return h.isMaster() && h.Keys != nil && h.Keys.Step < v.record.Step
	})
}

func (r *Rotator) say(format string, args ...any) { fmt.Fprintf(r.Out, format+"\n", args...) }

// login returns a client that works in the current phase. The user's own kubeconfig does not outlive the old CA.
func (r *Rotator) login(k keyring) (*client.Client, error) {
	signer := k.values.Pair(rotation.CA)
	roots := pki.Certs{signer.Cert}.With(k.record.CAs(rotation.CA))
	id := strings.Join(roots.IDs(), " ")
	if id == r.loginFor && r.Now().Sub(r.loginAt) < loginLifetime/2 {
		return r.api, nil
	}
	admin := pki.Spec{Name: user, Groups: []string{plan.AdminGroup}, Client: true}
	own, err := signer.Issue(admin, r.Now(), loginLifetime)
	if err != nil {
		return nil, err
	}
	api, err := r.Connect(roots, own)
	if err == nil {
		r.api, r.loginFor, r.loginAt = api, id, r.Now()
	}
	return api, err
}

func (r *Rotator) look(ctx context.Context) (v view, err error) {
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	if v.keyring, err = r.load(ctx); err != nil {
		return v, err
	}
	if v.api, err = r.login(v.keyring); err != nil {
		return v, err
	}
	if v.fleet, err = fleet.Status(ctx, v.api, ""); err != nil {
		return v, err
	}
	if v.notes, err = readNotes(ctx, v.api, v.record); err != nil {
		return v, err
	}
	if v.now = v.api.Date().UTC(); v.now.IsZero() {
		v.now = r.Now().UTC()
	}
	return v, nil
}

// Run takes steps until the command has finished, or needs a person.
func (r *Rotator) Run(ctx context.Context) error {
	var (
		said       string
		stuckSince time.Time
	)
	for {
		out, err := r.Step(ctx)
		switch {
		case err != nil || out.Finished:
			return err
		case !out.Stuck:
			stuckSince = time.Time{}
		case stuckSince.IsZero():
			stuckSince = time.Now()
		case time.Since(stuckSince) > patience:
			choices := append([]string{"Fix that and run the command again"}, out.Otherwise...)
			return fmt.Errorf("the rotation cannot go on: %s. %s", out.Waiting, strings.Join(choices, ", or "))
		}
		if out.Waiting != said && out.Waiting != "" && ctx.Err() == nil {
			r.say("waiting: %s", out.Waiting)
			said = out.Waiting
		}
		if !await.Sleep(ctx, 3*time.Second+time.Duration(r.hosts)*10*time.Millisecond) {
			return fmt.Errorf("stopped while waiting (%s); run the command again to resume: %w", said, ctx.Err())
		}
	}
}

// Step looks at the cluster once, and writes the next phase if the hosts are ready for it. It never sleeps.
func (r *Rotator) Step(ctx context.Context) (Outcome, error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	v, err := r.look(ctx)
	if _, bad := errors.AsType[problem.List](err); bad || (err != nil && v.api == nil && !r.reached) {
		return Outcome{}, err
	} else if err != nil { // A master may be restarting. If the keys cannot be read, a cloud login may have expired.
		return Outcome{Waiting: plain.Printable(err.Error()), Stuck: !r.reached || v.api == nil}, nil
	}
	if !r.reached {
		r.warnOfUnknownSkips(v)
	}
	r.reached, r.hosts = true, len(hostsOf(v.fleet, nil))
	if err := r.checkRequest(v); err != nil {
		return Outcome{}, err
	}
	switch record := v.record; {
	case r.Reverse && (!record.Reversed || (!v.resumes() && !r.following)):
		record.Skipped = r.skipped(record)
		if record, err = reverse(record); err != nil {
			return Outcome{}, err
		}
		return r.write(ctx, v, record)
	case v.resumes() || r.following:
		if !r.following {
			r.resume(record)
		}
		return r.follow(ctx, v)
	}
	record, err := r.firstPhase(v)
	if err != nil {
		return Outcome{}, err
	}
	if out := r.awaitHosts(ctx, v); out.Waiting != "" {
		return out, nil
	}
	r.say("The cluster: %s at %s", v.cluster, v.api.Server)
	r.say("Rotating: %s", strings.Join(names(record.Keys), ", "))
	return r.write(ctx, v, record)
}

func (r *Rotator) resume(record rotation.Record) {
	r.following, r.concludesOnly = true, !record.InProgress()
	if record.InProgress() && !record.Reversed {
		r.say("Resuming the rotation of %s that began at %s. If its new keys may have leaked since, rotate again "+
			"when it is complete.", strings.Join(names(record.Keys), ", "), record.Began.Format(time.RFC3339))
	}
}

func reverse(record rotation.Record) (rotation.Record, error) {
	record, err := record.Reverse()
	if err != nil {
		return record, refuse("%v", err)
	}
	return record, nil
}

func (r *Rotator) skipped(record rotation.Record) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(record.Skipped, r.Skip))))
}

// follow carries on with the stored phase.
func (r *Rotator) follow(ctx context.Context, v view) (Outcome, error) {
	record := v.record
	if edits, err := v.edits(record); record.InProgress() && (err != nil || len(edits) > 0) {
		return r.write(ctx, v, record)
	}
	r.announce(record)
	out := r.awaitHosts(ctx, v)
	if out.Waiting != "" && record.Phase == rotation.Drop {
		_ = r.rewrite(ctx, v) // Masters refuse this phase while an object needs the old key, and then say so.
	}
	if out.Waiting == "" {
		var err error
		if out, err = r.tryToFinish(ctx, v); err != nil {
			return out, err
		}
	}
	switch {
	case out.Waiting != "":
		if v.now.Sub(r.collectedAt) > collectInterval {
			_ = r.collectGrants(ctx, v) // A later step tries again, and the end of the phase requires it.
		}
		return out, nil
	case !record.InProgress():
		return Outcome{Finished: true}, r.conclude(ctx, v, record)
	case r.Until != "" && !record.Phase.Before(r.Until):
		r.say("Every host has finished the phase %s. Run the command again to go on.", record.Phase)
		return Outcome{Finished: true}, nil
	}
	record.Skipped = r.skipped(record)
	return r.write(ctx, v, record.Next(v.now))
}

// tryToFinish says what the command's own part of a phase waits for, and notes that in the cluster.
func (r *Rotator) tryToFinish(ctx context.Context, v view) (out Outcome, _ error) {
	err := r.finishPhase(ctx, v)
	if errors.Is(err, errOldPods) {
		return out, errors.Join(err, v.notes.write(ctx, v, "a decision about the user's old pods"))
	} else if err != nil {
		out.Waiting, out.Stuck = plain.Printable(err.Error()), errors.As(err, new(obstacle))
	}
	if err := v.notes.write(ctx, v, out.Waiting); err != nil && out.Waiting == "" {
		out.Waiting = plain.Printable(err.Error())
	}
	return out, nil
}

func (r *Rotator) announce(record rotation.Record) {
	if r.announced != record.Step {
		r.say("%s", describe(record, record.Phase))
	}
	r.announced = record.Step
}

// write stores a phase. If that changes documents, the command ends, since only the user can publish them.
func (r *Rotator) write(ctx context.Context, v view, record rotation.Record) (Outcome, error) {
	written, err := r.save(ctx, v.keyring, record)
	if _, bad := errors.AsType[problem.List](err); bad || (err != nil && !r.following) {
		return Outcome{}, err
	} else if err != nil {
		return Outcome{Waiting: plain.Printable(err.Error()), Stuck: true}, nil
	}
	r.following = true
	r.announce(record)
	switch files := strings.Join(written, " and "); {
	case len(written) == 0:
		return Outcome{}, nil
	case record.InProgress():
		r.say("Publish %s, and then run this command again.", files)
		return Outcome{Finished: true}, nil
	default:
		r.say("Publish %s. No further run is needed, and one would start another rotation.", files)
		return Outcome{Finished: true}, r.conclude(ctx, v, record)
	}
}

// awaitHosts says what the hosts have yet to do. It deletes the Nodes of skipped nodes that are down, because their
// pools count them as unavailable, and would grant no rollout slots.
func (r *Rotator) awaitHosts(ctx context.Context, v view) Outcome {
	g := r.readiness(v)
	for _, h := range hostsOf(v.fleet, nil) {
		if h.isMaster() || h.Ready || !slices.Contains(g.skipped, h.Name) {
			continue
		}
		node, err := v.api.Node(ctx, h.Name)
		if err != nil || records.IsReporting(node) { // It may be joining again.
			continue
		}
		if err := v.api.Core.Nodes().Delete(ctx, h.Name, metav1.DeleteOptions{}); client.IgnoreNotFound(err) != nil {
			err = fmt.Errorf("deleting the Node %s: %w", h.Name, client.Explain(err))
			return Outcome{Waiting: plain.Printable(err.Error())}
		}
		r.say("deleted the Node %s, which is skipped and silent; it must join again", h.Name)
	}
	reasons, stuck := g.waits(v.fleet)
	unseen := !slices.ContainsFunc(hostsOf(v.fleet, nil), func(h host) bool {
		return h.isMaster() && (h.Keys == nil || h.Keys.Step >= g.step || !h.Ready || h.Wants != h.Running.ID)
	})
	if unseen && len(reasons) > 0 && r.Store == nil {
		return Outcome{Waiting: "no master has seen this phase; publish " + r.Documents.Masters, Stuck: true}
	}
	out := Outcome{Waiting: some(reasons), Stuck: stuck, Otherwise: []string{"skip a node with --skip"}}
	if _, err := v.record.Reverse(); err == nil {
		out.Otherwise = append(out.Otherwise, "go back with --reverse")
	}
	return out
}
