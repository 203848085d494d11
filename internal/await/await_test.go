package await

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
)

// gaps runs a wait on a fake clock, and returns the pauses between its attempts.
func gaps(t *testing.T, length time.Duration, result error) (all []time.Duration, logged int) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), length)
		defer cancel()
		core, logs := observer.New(zap.InfoLevel)
		last := time.Now()
		err := Wait{Log: zap.New(core), What: "pears"}.Until(ctx, func(context.Context) error {
			all, last = append(all, time.Since(last)), time.Now()
			return result
		})
		if !errors.As(err, new(*TimeoutError)) || err.Error() != "timed out waiting for pears: "+result.Error() {
			t.Errorf("got %v", err)
		}
		logged = logs.Len()
	})
	return all[1:], logged
}

func TestPollingIsQuickForTwoMinutes(t *testing.T) {
	all, logged := gaps(t, 10*time.Minute, NotYet("absent"))
	var waited time.Duration
	for _, gap := range all {
		if early := waited < 2*time.Minute; early != (gap <= 200*time.Millisecond) || gap > 5*time.Second {
			t.Fatalf("after %s the pause was %s", waited, gap)
		}
		waited += gap
	}
	if logged < 5 || logged > 20 {
		t.Errorf("the wait was logged %d times in ten minutes", logged)
	}
}

func TestFailuresBackOffWithJitter(t *testing.T) {
	all, _ := gaps(t, time.Minute, errors.New("refused"))
	last := all[len(all)-1]
	if all[0] > firstBackoff || last < maxBackoff/2 || last > maxBackoff || last == all[len(all)-2] {
		t.Errorf("the pauses were %v", all)
	}
	all, _ = gaps(t, time.Minute, RetryAfter(errors.New("429"), time.Hour))
	if all[0] != maxRetryAfter {
		t.Errorf("after Retry-After the pauses were %v", all)
	}
}
