package kubeapi

import (
	"context"
	"maps"
	"net/url"
	"sync"

	"nodeagent/internal/await"
)

// Mirror is a copy of a collection, by the objects' names.
type Mirror[T any] struct {
	name func(T) string

	mu sync.Mutex
	// items is nil while the collection is not being followed.
	items map[string]T
	news  chan struct{}
}

// NewMirror returns one that follows nothing yet.
func NewMirror[T any](name func(T) string) *Mirror[T] {
	return &Mirror[T]{name: name, news: make(chan struct{})}
}

// View returns the objects, or nil if they are not known, and a channel that is closed at the next change.
func (m *Mirror[T]) View() (map[string]T, <-chan struct{}) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return maps.Clone(m.items), m.news
}

// Len counts the objects.
func (m *Mirror[T]) Len() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.items)
}

func (m *Mirror[T]) update(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change()
	close(m.news)
	m.news = make(chan struct{})
}

// Set replaces the objects.
func (m *Mirror[T]) Set(all []T) {
	items := make(map[string]T, len(all))
	for _, item := range all {
		items[m.name(item)] = item
	}
	m.update(func() { m.items = items })
}

// Follow keeps the copy current until ctx ends. It tells fault of each failure, and tries again.
func (m *Mirror[T]) Follow(ctx context.Context, c *Client, path string, query url.Values, fault func(error)) {
	changed := func(item T, deleted bool) {
		m.update(func() {
			m.items[m.name(item)] = item
			if deleted {
				delete(m.items, m.name(item))
			}
		})
	}
	for backoff := (await.Backoff{}); ; {
		err := Watch(ctx, c, path, query, m.Set, changed)
		if err != nil {
			m.update(func() { m.items = nil })
			fault(err)
		} else {
			backoff = await.Backoff{}
		}
		if !await.Sleep(ctx, backoff.Failed(err)) {
			return
		}
	}
}
