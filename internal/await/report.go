package await

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"
)

const (
	firstReminder = 5 * time.Second
	maxReminder   = time.Minute
)

// Progress is the state of a wait. The zero value means that none is going on.
type Progress struct {
	What   string    `json:"what"`
	Since  time.Time `json:"since"`
	Reason string    `json:"reason,omitempty"`
}

type observerKey struct{}

// Observe returns a context whose waits report to observer as they do to the log.
func Observe(ctx context.Context, observer func(Progress)) context.Context {
	return context.WithValue(ctx, observerKey{}, observer)
}

// report logs a wait, even while an attempt is blocked.
type report struct {
	Wait
	start    time.Time
	observer func(Progress)

	mu       sync.Mutex
	last     error
	logged   bool
	ended    bool
	interval time.Duration
	reminder *time.Timer
}

func begin(ctx context.Context, w Wait) *report {
	r := &report{Wait: w, start: time.Now(), interval: firstReminder, observer: func(Progress) {}}
	if observer, ok := ctx.Value(observerKey{}).(func(Progress)); ok {
		r.observer = observer
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.reminder = time.AfterFunc(time.Second, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if !r.ended {
			r.log()
		}
	})
	return r
}

func (r *report) note(reason error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.last = reason
	if !r.logged {
		r.log()
	}
}

func (r *report) log() {
	progress := Progress{What: r.What, Since: r.start}
	var fields []zap.Field
	if r.logged {
		fields = append(fields, zap.Duration("waited", time.Since(r.start).Round(time.Second)))
	}
	if r.last != nil {
		progress.Reason = r.last.Error()
		fields = append(fields, zap.String("reason", progress.Reason))
	}
	r.Log.Info("waiting for "+r.What, fields...)
	r.observer(progress)
	r.logged = true
	r.reminder.Reset(r.interval)
	r.interval = min(2*r.interval, maxReminder)
}

func (r *report) end() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ended = true
	r.reminder.Stop()
	if r.logged {
		r.observer(Progress{})
	}
}

func (r *report) cutShort(ctx context.Context) error {
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		r.mu.Lock()
		defer r.mu.Unlock()
		return &TimeoutError{What: r.What, Last: r.last}
	}
	return fmt.Errorf("interrupted while waiting for %s: %w", r.What, ctx.Err())
}
