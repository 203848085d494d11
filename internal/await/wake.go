package await

import (
	"context"
	"time"

	"go.uber.org/zap"
)

// Wake signals a channel with a buffer of one. It never blocks: a signal that is already waiting covers this one too.
func Wake(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Retry repeats an attempt at the default pace until it succeeds.
func Retry(ctx context.Context, log *zap.Logger, what string, attempt func(context.Context) error) error {
	return Wait{Log: log, What: what}.Until(ctx, attempt)
}

// AtMost polls for a limited time until check returns nil. It is for a wait that the caller can go on without,
// so it does not say whether the time ran out.
func (w Wait) AtMost(ctx context.Context, limit time.Duration, check func(context.Context) error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	_ = w.Until(ctx, func(ctx context.Context) error {
		if err := check(ctx); err != nil {
			return NotYet("%w", err)
		}
		return nil
	})
}
