package source

import (
	"context"
	"errors"
	"maps"
	"time"

	"nodeagent/internal/await"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/text/problem"
)

const (
	// waitAge is how often the rest is read again while one item is awaited.
	waitAge = 2 * time.Second
	// idleAge is how often a service that cannot push changes is polled.
	idleAge = 10 * time.Second
	// retryAge outlasts the retries of one look.
	retryAge = time.Minute
)

// final stops a wait at bad input.
func final(err error) error {
	if problems, ok := errors.AsType[problem.List](err); ok {
		return await.Stop(problems)
	}
	return err
}

// Await returns the input once all of it is there. Bad input is a problem.List,
// which comes with the snapshot that has it.
func (g *Gatherer) Await(ctx context.Context) (cloud.Input, error) {
	g.init()
	for {
		snap, missing, err := g.awaitLook(ctx)
		if err != nil || missing == nil {
			maps.DeleteFunc(g.cache, func(item cloud.Item, _ cached) bool {
				_, used := snap.Values[item]
				return !used && item != document
			})
			return snap, err
		}
		if err := g.awaitItem(ctx, snap, *missing); err != nil {
			return snap, err
		}
	}
}

// awaitLook waits until everything answers, under the name of that which does not.
func (g *Gatherer) awaitLook(ctx context.Context) (snap cloud.Input, missing *cloud.Item, err error) {
	for silent := document; ; {
		named := silent
		wait := await.Wait{Log: g.Log, What: g.describe(named), Wake: g.wake}
		err = wait.Until(ctx, func(ctx context.Context) (err error) {
			snap, missing, err = g.look(ctx, retryAge)
			if outage, ok := errors.AsType[urlError](err); ok && outage.item != named {
				silent = outage.item
				return nil
			}
			return final(err)
		})
		if silent == named {
			return snap, missing, err
		}
	}
}

func (g *Gatherer) awaitItem(ctx context.Context, snap cloud.Input, item cloud.Item) error {
	fromSource := item.Kind == cloud.Attribute || (item == document && g.KubeEnv == "")
	if fromSource && g.Source.Empty() {
		return problem.New(problem.Place{},
			"%s can never come, since there is no metadata source; "+
				"put it in the kube-env given with --kube-env, or give --cloud or --metadata-dir",
			g.describe(item))
	}
	g.startWatch(ctx)
	wait := await.Wait{Log: g.Log, What: g.describe(item), Wake: g.wake}
	if item.Kind == cloud.URL || item.Kind == cloud.Cluster {
		wait.Pace = await.Every(waitAge)
	}
	reason := ""
	err := wait.Until(ctx, func(ctx context.Context) error {
		if reason == "" {
			reason = g.Source.WhyAbsent(ctx, item)
		} else {
			g.heedNudge()
			delete(g.cache, item)
			if changed, err := g.differs(ctx, snap, waitAge); changed || err != nil {
				return final(err)
			}
		}
		if item.Kind == cloud.Cluster {
			reason = g.unjoined.Error()
		}
		return await.NotYet("%s", reason)
	})
	// What was absent may have been added along with it.
	maps.DeleteFunc(g.cache, func(_ cloud.Item, c cached) bool { return c.Data == nil })
	return err
}

// AwaitChange returns when the input no longer reads as in snap, or after a nudge.
func (g *Gatherer) AwaitChange(ctx context.Context, snap cloud.Input) {
	g.init()
	g.startWatch(ctx)
	var backoff await.Backoff
	for pause := await.NextBeat(); ctx.Err() == nil; {
		select {
		case <-ctx.Done():
		case <-g.wake:
		case <-time.After(pause):
		}
		nudged := g.heedNudge()
		changed, err := g.differs(ctx, snap, idleAge)
		if nudged || (changed && (err == nil || errors.As(err, new(problem.List)))) {
			return
		}
		pause = await.NextBeat()
		why := ""
		if err != nil && ctx.Err() == nil {
			why = "cannot look for changes; the node runs on: " + err.Error()
			if backoff == (await.Backoff{}) {
				g.Log.Warn(why)
			}
			pause += backoff.Failed(err)
		} else {
			backoff = await.Backoff{}
		}
		if g.Blind != nil {
			g.Blind(why)
		}
	}
}

// Nudge makes a wait ask the servers again now.
func (g *Gatherer) Nudge() {
	g.init()
	signal(g.nudge)
	signal(g.wake)
}

func (g *Gatherer) heedNudge() bool {
	select {
	case <-g.nudge:
		g.Source.Forget()
		for item, c := range g.cache {
			g.cache[item] = cached{Small: c.Small}
		}
		return true
	default:
		return false
	}
}

func (g *Gatherer) startWatch(ctx context.Context) {
	g.watch.Do(func() { go g.Source.Watch(ctx, func() { signal(g.wake) }) })
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
