package rounds

import (
	"hash/maphash"

	"golang.org/x/time/rate"
)

// Buckets limits a rate for each key. Keys are hashed onto a fixed number of limiters, so that made-up keys cost no
// memory, and some keys share a limiter.
type Buckets struct {
	seed maphash.Seed
	all  []*rate.Limiter
}

// NewBuckets returns count limiters.
func NewBuckets(count int, perSecond rate.Limit, burst int) Buckets {
	b := Buckets{maphash.MakeSeed(), make([]*rate.Limiter, count)}
	for i := range b.all {
		b.all[i] = rate.NewLimiter(perSecond, burst)
	}
	return b
}

// Of returns a key's limiter.
func (b Buckets) Of(key string) *rate.Limiter {
	return b.all[maphash.String(b.seed, key)%uint64(len(b.all))]
}
