package workloads

import (
	"time"

	"nodeagent/internal/kube/client"
	"nodeagent/internal/policy"
)

// SeeOutage records that the API server could not be reached just now.
func (c *Checker) SeeOutage() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lastOutage = time.Now()
}

// SeeNode is called with each version of the host's Node, and with nil when the watch fails. A watch that fails before
// the node has joined is not an outage.
func (c *Checker) SeeNode(node *policy.Node) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if node != nil {
		c.watching = true
	} else if c.watching {
		c.lastOutage = time.Now()
	}
}

// reconnecting reports whether other clients of the API server may still be backing off after the last outage.
func (c *Checker) reconnecting() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return time.Since(c.lastOutage) < client.ReconnectTime
}
