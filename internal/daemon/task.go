package daemon

import (
	"math"
	"time"

	"nodeagent/internal/sys/await"
)

const (
	firstRetry = 2 * time.Second
	maxRetry   = 30 * time.Second
	// blocked is how soon a task that is due, but may not run, is looked at again.
	blocked = 500 * time.Millisecond
)

// task is something that is to be done at some time.
type task struct {
	wanted bool
	due    time.Time
	pause  time.Duration
}

func now() task { return task{wanted: true} }

func (t *task) ready() bool { return t.wanted && !time.Now().Before(t.due) }

// left returns how long the loop may sleep for this task's sake.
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
