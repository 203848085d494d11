// Package await is how the agent waits for something, and retries what fails. It
// touches only the clock and the log.
package await

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"go.uber.org/zap"
)

const (
	firstBackoff = 100 * time.Millisecond
	maxBackoff   = 3 * time.Second
	// maxRetryAfter bounds what a server can ask for.
	maxRetryAfter = 10 * time.Second
)

// Pace gives the longest time between two polls, by how long the wait has lasted.
type Pace func(waited time.Duration) time.Duration

// Every is a constant Pace.
func Every(interval time.Duration) Pace {
	return func(time.Duration) time.Duration { return interval }
}

// Patient polls quickly for the first two minutes, and slowly after that, when an early answer has become unlikely.
func Patient(waited time.Duration) time.Duration {
	if waited < 2*time.Minute {
		return 200 * time.Millisecond
	}
	return 5 * time.Second
}

type verdict int

const (
	notYet verdict = iota + 1
	stop
)

type outcome struct {
	error
	verdict verdict
	atLeast time.Duration
}

func (o outcome) Unwrap() error { return o.error }

// NotYet reports that the attempt worked but the condition is not met, so the wait polls again.
func NotYet(format string, args ...any) error {
	return outcome{error: fmt.Errorf(format, args...), verdict: notYet}
}

// Stop ends the wait with err.
func Stop(err error) error { return outcome{error: err, verdict: stop} }

// IsVerdict reports whether err is from NotYet or Stop, and so not a failed attempt.
func IsVerdict(err error) bool {
	result, _ := errors.AsType[outcome](err)
	return result.verdict != 0
}

// RetryAfter marks a failure after which the server asked for a pause.
func RetryAfter(err error, pause time.Duration) error {
	return outcome{error: err, atLeast: min(pause, maxRetryAfter)}
}

// TimeoutError says what was still awaited when time ran out.
type TimeoutError struct {
	What string
	// Last is why the last attempt did not succeed. It may be nil.
	Last error
}

func (e *TimeoutError) Error() string {
	if e.Last == nil {
		return "timed out waiting for " + e.What
	}
	return fmt.Sprintf("timed out waiting for %s: %v", e.What, e.Last)
}

// Wait describes something to wait for.
type Wait struct {
	Log *zap.Logger
	// What completes the sentence "waiting for ...".
	What string
	// Pace is Patient if it is nil.
	Pace Pace
	// Wake cuts the pause between two polls short.
	Wake <-chan struct{}
}

// Until calls try until it returns nil or Stop, or ctx ends. NotYet is polled
// at the wait's pace, and any other error is retried after a growing, jittered
// pause. The wait is logged at once, and then at growing intervals.
func (w Wait) Until(ctx context.Context, try func(context.Context) error) error {
	if w.Pace == nil {
		w.Pace = Patient
	}
	r := begin(ctx, w)
	defer r.end()
	var backoff Backoff
	for {
		started := time.Now()
		err := try(ctx)
		result := outcome{error: err}
		errors.As(err, &result)
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return r.cutShort(ctx)
		case result.verdict == stop:
			return result.error
		}
		r.note(err)
		var pause time.Duration
		if result.verdict == notYet {
			backoff.Succeeded()
			pause = Jitter(w.Pace(time.Since(r.start))) - time.Since(started)
		} else {
			pause = backoff.Failed(err)
		}
		select {
		case <-ctx.Done():
			return r.cutShort(ctx)
		case <-w.Wake:
		case <-time.After(pause):
		}
	}
}

// Backoff is the retry policy. Its zero value is ready for use.
type Backoff struct{ level time.Duration }

// Failed returns how long to pause after err.
func (b *Backoff) Failed(err error) time.Duration {
	b.level = min(max(2*b.level, firstBackoff), maxBackoff)
	result, _ := errors.AsType[outcome](err)
	return max(Jitter(b.level), result.atLeast)
}

// Succeeded shortens the pause by only a third: one answer does not show that an overloaded server has recovered.
func (b *Backoff) Succeeded() { b.level = b.level * 2 / 3 }

// Jitter returns between half of d and d, which keeps machines that booted
// together from asking together.
func Jitter(d time.Duration) time.Duration { return d/2 + rand.N(d/2+1) }

// Beat is the interval at which an idle daemon checks the host and its input.
const Beat = 3 * time.Second

// epoch differs between machines, so that they do not all poll at the same moment.
var epoch = time.Now()

// NextBeat returns the time until the next Beat. Waking the process costs more than
// a check does, so all periodic checks wake it together.
func NextBeat() time.Duration { return Beat - time.Since(epoch)%Beat }

// Sleep pauses, and reports false if ctx ended first.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
