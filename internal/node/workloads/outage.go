package workloads

import (
	"sync"
	"time"

	"nodeagent/internal/kube/client"
	"nodeagent/internal/workload"
)

// maxExcused is how long in all a probe pod may fail, while the API server answers, because the node may still be
// reconnecting. Without a limit, an error every minute would keep a harmful change in place for ever.
const maxExcused = 5 * time.Minute

// outages decides whether other clients of the API server may still be backing off.
type outages struct {
	mu sync.Mutex
	// last is when the API server was last missed. excused is how much of maxExcused is used up.
	last    time.Time
	excused time.Duration
}

// SeeOutage records that the API server could not be reached just now.
func (c *Checker) SeeOutage() {
	c.outages.mu.Lock()
	defer c.outages.mu.Unlock()
	c.outages.last = time.Now()
}

// reconnecting returns the value of f.Reconnecting. elapsed is the time since the look before f.
func (o *outages) reconnecting(f workload.Facts, elapsed time.Duration) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	recent := time.Since(o.last) < client.ReconnectTime
	switch v, _ := workload.Survey(f); {
	case f.Probe != nil && v.Status == workload.Passed:
		o.excused = 0
	case recent && v.Status == workload.Failing:
		o.excused += elapsed
	}
	return recent && o.excused < maxExcused
}

// renew makes all of maxExcused available again.
func (o *outages) renew() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.excused = 0
}
