package metadata

import (
	"context"
	"errors"
	"slices"
	"sync"

	"nodeagent/internal/await"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/metadata/service"
)

// WatchInterruptions calls see with all current interruptions until ctx ends. The first call comes once every kind
// has been read, or as soon as there is an interruption, and later calls come on each change.
// A read that fails is reported to fault, and the interruptions of its kind stay as they were.
func (c *Client) WatchInterruptions(ctx context.Context, see func([]cloud.Interruption), fault func(error)) {
	source, ok := c.source.(service.InterruptionSource)
	if !ok {
		see(nil)
		return
	}
	var (
		all     sync.WaitGroup
		mu      sync.Mutex
		readers = source.InterruptionReaders()
		current = make([][]cloud.Interruption, len(readers))
		read    = make([]bool, len(readers))
	)
	note := func(i int, interruptions []cloud.Interruption, err error) {
		mu.Lock()
		defer mu.Unlock()
		if err != nil {
			fault(err)
			interruptions = current[i]
		}
		answered := err == nil || errors.Is(err, service.ErrMalformed)
		if !answered || (read[i] && slices.Equal(interruptions, current[i])) {
			return
		}
		current[i], read[i] = interruptions, true
		if now := slices.Concat(current...); len(now) > 0 || !slices.Contains(read, false) {
			see(now)
		}
	}
	for i, next := range readers {
		all.Go(func() {
			for {
				interruptions, pause, err := next(ctx)
				if ctx.Err() != nil {
					return
				}
				note(i, interruptions, err)
				await.Sleep(ctx, pause)
			}
		})
	}
	all.Wait()
}

// Warm reports whether the VM is in a warm pool, and must not join the cluster yet.
func (c *Client) Warm(ctx context.Context) (bool, error) {
	if group, ok := c.source.(service.Grouped); ok {
		return group.Warm(ctx)
	}
	return false, nil
}
