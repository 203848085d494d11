// Package rounds paces the controller's work: when a reconciler next looks at all its objects, and how often
// a request or a warning may be repeated. It touches only the clock and the log.
package rounds

import (
	"context"
	"sync"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"nodeagent/internal/await"
)

const (
	// WorkTimeout bounds the work on one object. It is less than the time that a joining node waits for an answer.
	WorkTimeout = 8 * time.Second
	// RetryInterval is the longest time between two rounds while work is unfinished.
	RetryInterval = 2 * time.Second

	// minPause lets a burst of changes be handled in one round.
	minPause = 50 * time.Millisecond
	// pausePerNode slows the rounds in a large cluster, where they take longer and changes come more often.
	pausePerNode = 200 * time.Microsecond
	parallelism  = 100
	// throttleInterval is how often one warning or Event may be repeated.
	throttleInterval = 10 * time.Second
)

// Next says what starts the next round.
type Next struct {
	// Changed are closed when an input changes. They may be nil.
	Changed [2]<-chan struct{}
	// Retry starts a round after RetryInterval even if nothing changes.
	Retry bool
	// Nodes is the size of the cluster.
	Nodes int
}

// Wait blocks until the next round is due. It reports false once ctx has ended.
func (n Next) Wait(ctx context.Context) bool {
	var retry <-chan time.Time
	if n.Retry {
		retry = time.After(RetryInterval)
	}
	select {
	case <-n.Changed[0]:
	case <-n.Changed[1]:
	case <-retry:
	case <-ctx.Done():
	}
	return await.Sleep(ctx, max(minPause, time.Duration(n.Nodes)*pausePerNode)) && ctx.Err() == nil
}

// Each works on objects in parallel, so that their look-ups in the cloud can be batched.
func Each[T any](ctx context.Context, objects map[string]T, work func(ctx context.Context, name string, object T)) {
	var all errgroup.Group
	all.SetLimit(parallelism)
	for name, object := range objects {
		all.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, WorkTimeout)
			defer cancel()
			work(ctx, name, object)
			return nil
		})
	}
	_ = all.Wait() // work handles its own errors
}

// Throttle lets each key through once in ten seconds. It never forgets a key, so keys must come from a fixed set.
type Throttle struct {
	mu   sync.Mutex
	last map[string]time.Time
}

// Allow reports whether the key is due.
func (t *Throttle) Allow(key string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if time.Since(t.last[key]) < throttleInterval {
		return false
	}
	if t.last == nil {
		t.last = map[string]time.Time{}
	}
	t.last[key] = time.Now()
	return true
}

// Failures logs errors that a later round retries, without flooding the log.
type Failures struct {
	log      *zap.Logger
	throttle Throttle
}

// NewFailures returns a Failures that writes to log.
func NewFailures(log *zap.Logger) *Failures { return &Failures{log: log} }

// Warn logs err, unless it is nil or ctx has ended. message must be a constant.
func (f *Failures) Warn(ctx context.Context, message string, err error, fields ...zap.Field) {
	if err == nil || ctx.Err() != nil {
		return
	}
	level := zap.DebugLevel
	if f.throttle.Allow(message) {
		level = zap.WarnLevel
	}
	f.log.Log(level, message, append(fields, zap.Error(err))...)
}
