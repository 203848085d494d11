package controller

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"strings"
	"sync"
	"time"

	"nodeagent/internal/api"
	"nodeagent/internal/cloud"
	"nodeagent/internal/kube/kubeapi"
)

// Anyone can cause an Event, so there are only eventSlots for each cause, and each is rewritten only so often.
const (
	eventSlots = 8
	eventPause = 10 * time.Second
)

// events remembers when each of a fixed few things was last told.
type events struct {
	mu   sync.Mutex
	told map[string]time.Time
}

func (e *events) due(key string) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if time.Since(e.told[key]) < eventPause {
		return false
	}
	if e.told == nil {
		e.told = map[string]time.Time{}
	}
	e.told[key] = time.Now()
	return true
}

// report tells why a request of some kind, for a Node's name, is refused or must wait.
func (c *controller) report(ctx context.Context, kind, node string, err error) {
	if refusal, ok := errors.AsType[*cloud.Refusal](err); ok {
		message := refusal.Reason + ": " + refusal.Message
		c.tell(ctx, refusal.Reason, node, api.Event{Warning: true, Reason: kind + "Refused", Message: message})
	} else {
		c.tell(ctx, "outage", node, api.Event{Warning: true, Reason: kind + "Delayed", Message: err.Error()})
	}
}

// tell logs an Event, and makes it.
func (c *controller) tell(ctx context.Context, cause, node string, e api.Event) {
	slot := crc32.ChecksumIEEE([]byte(node)) % eventSlots
	name := strings.ToLower(fmt.Sprintf("nodeagent.%s.%s.%d", e.Reason, cause, slot))
	if !c.events.due(name) {
		return
	}
	c.log.Info(e.Reason + " for " + node + ": " + e.Message)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	event := kubeapi.NodeEvent(name, node, "nodeagent-controller", c.Self, e)
	c.warn(ctx, "making an Event", c.api.Apply(ctx, kubeapi.Events+"/"+name, event))
}
