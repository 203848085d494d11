package source

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync"
	"time"

	"nodeagent/internal/metadata/service"
)

// Neutron may limit each VM's requests, and counts those that it refuses. There are two files to ask for.
// usualRest stays within its default of 10 in 10 s. After a refusal, longRest stays within the
// 6 in 60 s of its guide. nova itself caches its answers for 15 s, so asking more often would gain little.
const (
	usualRest = 3 * time.Second
	longRest  = 30 * time.Second
)

// paced asks the service for each file no more often than it may, and meanwhile repeats the last answer.
type paced struct {
	wire *service.Wire

	mu      sync.Mutex
	rest    time.Duration
	answers map[string]answer
}

type answer struct {
	body []byte
	err  error
	at   time.Time
}

func newPaced(wire *service.Wire) *paced {
	return &paced{wire: wire, rest: usualRest, answers: map[string]answer{}}
}

func (p *paced) fetch(ctx context.Context, name string) ([]byte, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last, ok := p.answers[name]; ok && time.Since(last.at) < p.rest {
		return last.body, last.err
	}
	r, err := p.wire.Send(ctx, http.MethodGet, serviceURL+name, http.Header{}, "")
	if errors.Is(err, service.ErrThrottled) {
		p.rest = longRest
	}
	// While the network is coming up, nothing reaches the limiter.
	if op, ok := errors.AsType[*net.OpError](err); !ok || op.Op != "dial" {
		p.answers[name] = answer{r.Body, err, time.Now()}
	}
	return r.Body, err
}
