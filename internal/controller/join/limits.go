package controller

import (
	"errors"
	"hash/maphash"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"nodeagent/internal/cloud"
)

// limits keep what anyone can ask of the controller cheap.
type limits struct {
	// junk and junkFrom count the requests whose evidence did not hold, in all and by their address.
	// Good ones are not counted, so any number of nodes can join at once through one balancer.
	junk     *rate.Limiter
	junkFrom buckets
	// unchecked counts those that an outage has kept from being checked, and outage is the last one's error.
	unchecked *rate.Limiter
	outage    *atomic.Pointer[string]
	// asksOf counts the requests of a VM that has proved who it is.
	asksOf buckets
	// working has a place for each request in hand. More at once would all run out of time.
	working chan struct{}
}

func newLimits() limits {
	return limits{
		junk: rate.NewLimiter(20, 200), junkFrom: newBuckets(256, 5, 50), asksOf: newBuckets(8192, 1, 10),
		unchecked: rate.NewLimiter(20, 200), outage: new(atomic.Pointer[string]), working: make(chan struct{}, 128),
	}
}

// turnAway says why a request is not even looked at, or is "".
func (l limits) turnAway(address string) string {
	switch {
	case l.unchecked.Tokens() < 1:
		return *l.outage.Load()
	case l.junk.Tokens() < 1 || l.junkFrom.of(address).Tokens() < 1:
		return "too many requests without good evidence have come; the node tries again"
	}
	return ""
}

// countUnproven counts a request whose evidence was refused, or could not be checked.
func (l limits) countUnproven(address string, err error) {
	if errors.As(err, new(*cloud.Refusal)) {
		l.countJunk(address)
		return
	}
	l.outage.Store(new(err.Error()))
	l.unchecked.ReserveN(time.Now(), 1)
}

// countJunk may run into debt, for the requests that were under way together.
func (l limits) countJunk(address string) {
	l.junk.ReserveN(time.Now(), 1)
	l.junkFrom.of(address).ReserveN(time.Now(), 1)
}

// buckets are a fixed number of limiters, so that made-up keys cost no memory. Some keys share one.
type buckets struct {
	seed maphash.Seed
	all  []*rate.Limiter
}

func newBuckets(count int, perSecond rate.Limit, burst int) buckets {
	b := buckets{maphash.MakeSeed(), make([]*rate.Limiter, count)}
	for i := range b.all {
		b.all[i] = rate.NewLimiter(perSecond, burst)
	}
	return b
}

func (b buckets) of(key string) *rate.Limiter {
	return b.all[maphash.String(b.seed, key)%uint64(len(b.all))]
}
