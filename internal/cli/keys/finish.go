package keys

import (
	"context"
	"errors"
	"fmt"
	"time"

	"nodeagent/internal/kube/grants"
	"nodeagent/internal/kube/restart"
	"nodeagent/internal/kube/rewrite"
	"nodeagent/internal/rotation"
	"nodeagent/internal/text/plain"
)

// maxNamed is how many pods or Secrets a message names.
const maxNamed = 50

// errOldPods ends the command, since only the user can say what is to happen to their pods.
var errOldPods = errors.New("these pods started before the new CA was published, and may not have read it")

// obstacle is an error that takes a person if it lasts, such as a webhook's refusal of a write.
type obstacle struct{ error }

// finishPhase does what is left of a phase once every host has applied it. Its error says what it waits for.
func (r *Rotator) finishPhase(ctx context.Context, v view) (err error) {
	n := v.notes
	switch v.record.Phase {
	case rotation.Trust:
		err = r.replacePods(ctx, v, n)
	case rotation.Renew:
		err = r.finishRenew(ctx, v, n)
	case rotation.Drop:
		err = r.finishDrop(ctx, v, n)
	case rotation.Switch, rotation.Done:
	}
	if err != nil {
		return err
	}
	return r.collectGrants(ctx, v)
}

// replacePods returns nil once every pod that needs the new CA has restarted.
func (r *Rotator) replacePods(ctx context.Context, v view, n *notes) (err error) {
	if !v.record.Rotates(rotation.CA) {
		return nil
	}
	if n.since.IsZero() {
		if n.since, err = restart.Published(ctx, v.api, v.record.Target().Pair(rotation.CA).Cert); err != nil {
			return err
		}
	}
	if err := restart.BuiltIn(ctx, v.api, n.since); err != nil {
		return err
	}
	if r.Evict && !r.KeepPods {
		return restart.Evict(ctx, v.api, n.since)
	}
	pods, err := restart.Find(ctx, v.api, n.since)
	switch {
	case err != nil || len(pods) == 0:
		return err
	case r.KeepPods:
		r.say("keeping these pods, which may not have read the new CA: %s", plain.Some(pods, maxNamed))
		return nil
	case r.Until == rotation.Trust:
		r.say("%v: %s", errOldPods, plain.Some(pods, maxNamed))
		return nil
	}
	return fmt.Errorf("%w: %s. Restart them and run the command again, or add --evict to have them evicted within "+
		"their disruption budgets, or --keep-pods to go on anyway", errOldPods, plain.Some(pods, maxNamed))
}

func (r *Rotator) rewrite(ctx context.Context, v view) error {
	if !v.record.Rotates(rotation.Encryption) || r.rewritten == v.record.Step {
		return nil
	}
	count, err := rewrite.All(ctx, v.api, v.record.Target().Encryption().Resources())
	if err != nil {
		return obstacle{err}
	}
	if r.rewritten = v.record.Step; v.record.Phase == rotation.Renew {
		r.say("rewrote %d encrypted objects", count)
	}
	return nil
}

func (r *Rotator) finishRenew(ctx context.Context, v view, n *notes) error {
	if err := r.rewrite(ctx, v); err != nil || !v.record.Rotates(rotation.ServiceAccount) {
		return err
	}
	if n.since.IsZero() {
		legacy, err := staleTokens(v.record).Find(ctx, v.api)
		if err != nil {
			return err
		} else if len(legacy) > 0 {
			r.say("the tokens in these Secrets stop working in the phase drop, and are then replaced: %s",
				plain.Some(legacy, maxNamed))
		}
		n.since = v.now
	}
	if until := n.since.Add(r.TokenWait); v.now.Before(until) {
		return fmt.Errorf("pods have until %s to read their new tokens", until.Format(time.TimeOnly+" MST"))
	}
	return nil
}

// staleTokens keeps the older Secrets' tokens if the rotation has been reversed, because their copies still work.
func staleTokens(record rotation.Record) grants.Stale {
	stale := grants.Stale{Signer: record.Target().AccountKey()}
	if !record.Reversed {
		stale.Before = record.Began
	}
	return stale
}

func (r *Rotator) finishDrop(ctx context.Context, v view, n *notes) error {
	if err := grants.ForgetCAs(ctx, v.api, v.record.Retired.CAs); err != nil {
		return err
	}
	if v.record.Rotates(rotation.ServiceAccount) {
		if err := r.renewTokens(ctx, v, n); err != nil {
			return obstacle{err}
		}
	}
	// A failure must not hold the rotation up, since kubelets cannot renew until it is done.
	r.unremoved = r.removeEarlier(ctx, v.record, documentsOf(v.fleet))
	return nil
}

// renewTokens renews each token once, because the user may copy a new token at once. If a command ends before all are
// renewed, the next command renews them all again, and says so.
func (r *Rotator) renewTokens(ctx context.Context, v view, n *notes) error {
	stale := staleTokens(v.record)
	if stale.Renewed = r.renewed; !n.since.IsZero() {
		stale.Before = time.Time{}
	}
	renewed, err := stale.Renew(ctx, v.api)
	if r.renewed = append(r.renewed, renewed...); len(renewed) > 0 {
		r.say("these Secrets get new tokens, so update any copy outside the cluster: %s", plain.Some(renewed, maxNamed))
	}
	if err == nil && n.since.IsZero() {
		n.since = v.now
	}
	return err
}
