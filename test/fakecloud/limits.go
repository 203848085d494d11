package fakecloud

import (
	"net/http"
	"slices"
	"time"
)

// Limit is a number of requests in a time. Those that are refused count too.
type Limit struct {
	Requests int
	Per      time.Duration
}

// usualLimits are Neutron's default once its limiter is on, about the 1,024 packets a second of
// EC2's link-local services, and what GCE allows for guest attributes.
var usualLimits = map[string][]Limit{
	OpenStack: {{10, 10 * time.Second}}, AWS: {{200, time.Second}}, GCE: {{10, time.Minute}},
}

// overLimit counts a request. The caller holds the lock.
func (i *Instance) overLimit(r *http.Request) bool {
	if i.Cloud == GCE && r.Method != http.MethodPut {
		return false
	}
	i.counted = slices.DeleteFunc(append(i.counted, time.Now()),
		func(at time.Time) bool { return time.Since(at) > time.Minute })
	over := slices.ContainsFunc(i.data.Limits, func(l Limit) bool {
		n := len(i.counted)
		return n > l.Requests && time.Since(i.counted[n-1-l.Requests]) < l.Per
	})
	if over {
		i.throttled++
	}
	return over
}

// Throttled returns how many requests have been refused for their number.
func (i *Instance) Throttled() int {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.throttled
}
