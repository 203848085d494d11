package join

import (
	"errors"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"nodeagent/internal/cloud"
	"nodeagent/internal/controller/rounds"
)

// maxInFlight is how many requests are worked on at once. With more, all of them would time out.
const maxInFlight = 128

// limits bound the work that unauthenticated callers can cause.
type limits struct {
	// invalid and invalidFrom count the requests whose attestation was refused, in total and by source address.
	// Valid requests are not counted, so any number of nodes can join at once through one load balancer.
	invalid     *rate.Limiter
	invalidFrom rounds.Buckets
	// unchecked counts the requests that could not be checked because of an outage. outage is the latest such error.
	unchecked *rate.Limiter
	outage    atomic.Pointer[string]
	// perVM counts the requests of each attested VM.
	perVM    rounds.Buckets
	inFlight chan struct{}
}

func newLimits() *limits {
	return &limits{
		invalid: rate.NewLimiter(20, 200), invalidFrom: rounds.NewBuckets(256, 5, 50),
		unchecked: rate.NewLimiter(20, 200), perVM: rounds.NewBuckets(8192, 1, 10),
		inFlight: make(chan struct{}, maxInFlight),
	}
}

// reject returns why a request from an address is turned away unread, as a metric's reason and as a message.
// Both are empty if it is not.
func (l *limits) reject(address string) (reason, message string) {
	switch {
	case l.unchecked.Tokens() < 1:
		return reasonOutage, *l.outage.Load()
	case l.invalid.Tokens() < 1 || l.invalidFrom.Of(address).Tokens() < 1:
		return "TooManyInvalid", "too many requests had an invalid attestation; the node tries again"
	}
	return "", ""
}

// countUnattested counts a request whose attestation was refused, or could not be checked.
func (l *limits) countUnattested(address string, err error) {
	if errors.As(err, new(*cloud.Refusal)) {
		l.countInvalid(address)
		return
	}
	l.outage.Store(new(err.Error()))
	l.unchecked.ReserveN(time.Now(), 1)
}

// countInvalid reserves a token even if none is left, so that concurrent requests are all counted.
func (l *limits) countInvalid(address string) {
	l.invalid.ReserveN(time.Now(), 1)
	l.invalidFrom.Of(address).ReserveN(time.Now(), 1)
}
