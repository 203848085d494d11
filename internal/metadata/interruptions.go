package metadata

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"sync"

	"nodeagent/internal/await"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/metadata/service"
)

// WatchInterruptions tells of all notices that stand: once every kind has been read, or any stands, and then whenever
// they change, until ctx ends. An answer that cannot be had or read is told to fault, and changes nothing.
func (c *Client) WatchInterruptions(ctx context.Context, see func([]cloud.Interruption), fault func(error)) {
	source, ok := c.source.(service.InterruptionSource)
	if !ok {
		see(nil)
		return
	}
	var (
		all      sync.WaitGroup
		mu       sync.Mutex
		readers  = source.InterruptionReaders()
		standing = make([][]cloud.Interruption, len(readers))
		read     = make([]bool, len(readers))
	)
	note := func(i int, notices []cloud.Interruption, err error) {
		mu.Lock()
		defer mu.Unlock()
		if err != nil {
			fault(err)
			notices = standing[i]
		}
		answered := err == nil || errors.Is(err, service.ErrMalformed)
		if !answered || (read[i] && slices.Equal(notices, standing[i])) {
			return
		}
		standing[i], read[i] = notices, true
		if now := slices.Concat(standing...); len(now) > 0 || !slices.Contains(read, false) {
			see(now)
		}
	}
	for i, next := range readers {
		all.Go(func() {
			for {
				notices, pause, err := next(ctx)
				if ctx.Err() != nil {
					return
				}
				note(i, notices, err)
				await.Sleep(ctx, pause)
			}
		})
	}
	all.Wait()
}

// Warm reports whether the VM is kept in reserve, and is not to join yet.
func (c *Client) Warm(ctx context.Context) (bool, error) {
	if group, ok := c.source.(service.Grouped); ok {
		return group.Warm(ctx)
	}
	return false, nil
}

// CompleteLifecycleAction tells the cloud, through client, that a notice which is Awaited may take its course.
func (c *Client) CompleteLifecycleAction(ctx context.Context, client *http.Client, hook string) error {
	if group, ok := c.source.(service.Grouped); ok {
		return group.CompleteLifecycleAction(ctx, client, hook)
	}
	return nil
}
