package await

import "context"

// Background is some work that one goroutine starts and ends. Its zero value is ready for use.
type Background struct{ end func() }

// Start begins the work, which must return once its context has ended.
func (b *Background) Start(ctx context.Context, work func(context.Context)) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		work(ctx)
	}()
	b.end = func() {
		cancel()
		<-done
	}
}

// Running reports whether it has been started and not ended, even if it has returned by itself.
func (b *Background) Running() bool { return b.end != nil }

// End stops the work, if there is any, and waits for it.
func (b *Background) End() {
	if b.end != nil {
		b.end()
		b.end = nil
	}
}
