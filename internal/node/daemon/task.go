package daemon

import (
	"math"
	"time"

	"nodeagent/internal/await"
	"nodeagent/internal/node/outcome"
	"nodeagent/internal/policy"
)

const (
	firstRetry = 2 * time.Second
	maxRetry   = 30 * time.Second
	// blocked is the polling interval for a task that is due but not allowed to run.
	blocked = 500 * time.Millisecond
)

// task is a request that is to be run at some time.
type task struct {
	wanted  bool
	request policy.Request
	due     time.Time
	pause   time.Duration
	// last is the outcome of the last attempt, if there was one.
	last outcome.Outcome
}

func (t *task) ready() bool { return t.wanted && !time.Now().Before(t.due) }

// left returns how long the loop may sleep before this task needs attention.
func (t *task) left() time.Duration {
	switch {
	case !t.wanted:
		return math.MaxInt64
	case t.ready():
		return blocked
	}
	return time.Until(t.due)
}

func (t *task) retry() {
	t.pause = min(max(2*t.pause, firstRetry), maxRetry)
	t.wanted, t.due = true, time.Now().Add(await.Jitter(t.pause))
}
