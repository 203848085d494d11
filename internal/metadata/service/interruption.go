package service

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"nodeagent/internal/metadata/cloud"
)

// InterruptionSource is a Source whose cloud has Notices among its traits.
type InterruptionSource interface {
	// InterruptionReaders returns a new one for each kind of notice.
	InterruptionReaders() []InterruptionReader
}

// InterruptionReader returns the notices of its kind that stand, and the pause before it is called again.
// It may wait for them to change.
type InterruptionReader func(context.Context) ([]cloud.Interruption, time.Duration, error)

// Grouped is a Source whose VM may be in a group that keeps it in reserve, or waits for it to drain.
type Grouped interface {
	Warm(ctx context.Context) (bool, error)
	CompleteLifecycleAction(ctx context.Context, client *http.Client, hook string) error
}

// ErrMalformed marks an answer that is no notice.
var ErrMalformed = errors.New("is malformed, and is ignored")

// Malformed returns the error for such an answer.
func Malformed(path string, body []byte) error {
	return fmt.Errorf("the notice at %s %w: %.100q", path, ErrMalformed, body)
}

// InterruptionPoll is the time between two looks at a notice that cannot be waited for.
const InterruptionPoll = time.Second

// NextPoll returns the time until the next look. All kinds look together, as waking costs more than looking.
func NextPoll() time.Duration {
	return InterruptionPoll - time.Duration(time.Now().UnixNano())%InterruptionPoll
}
