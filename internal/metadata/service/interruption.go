package service

import (
	"context"
	"errors"
	"fmt"
	"time"

	"nodeagent/internal/metadata/cloud"
)

// InterruptionSource is a Source whose cloud has Interruptions among its traits.
type InterruptionSource interface {
	// InterruptionReaders returns a new reader for each kind of interruption.
	InterruptionReaders() []InterruptionReader
}

// InterruptionReader returns the current interruptions of its kind, and the pause before the next call.
// It may wait for them to change.
type InterruptionReader func(context.Context) ([]cloud.Interruption, time.Duration, error)

// Grouped is a Source whose VM may be in a group that keeps it in a warm pool.
type Grouped interface {
	Warm(ctx context.Context) (bool, error)
}

// ErrMalformed marks a reply that cannot be parsed as an interruption.
var ErrMalformed = errors.New("is malformed, and is ignored")

// Malformed returns the error for such an answer.
func Malformed(path string, body []byte) error {
	return fmt.Errorf("the interruption notice at %s %w: %.100q", path, ErrMalformed, body)
}

// InterruptionPoll is the time between two reads of a kind of interruption that cannot be watched.
const InterruptionPoll = time.Second

// NextPoll returns the time until the next poll. All kinds poll together, as waking costs more than polling.
func NextPoll() time.Duration {
	return InterruptionPoll - time.Duration(time.Now().UnixNano())%InterruptionPoll
}
