package api

import (
	"crypto/rand"
	"maps"
	"strings"
)

// ControlsName is the ConfigMap in kube-system that holds the Controls.
const ControlsName = "nodeagent-fleet"

// Controls are what people have asked of the rollouts. A key is a verb, alone for all pools or with ".POOL".
// Where a method takes a pool, "" is all.
type Controls map[string]string

// The verbs. The value of a pause is "true", or "false" for a pool that is resumed while all others are paused.
// That of a retry is any new word.
const (
	pause = "pause"
	retry = "retry"
)

func key(verb, pool string) string { return strings.TrimSuffix(verb+"."+pool, ".") }

// Paused reports whether a pool's rollouts are.
func (c Controls) Paused(pool string) bool {
	if own, given := c[key(pause, pool)]; given {
		return own == "true"
	}
	return c[pause] == "true"
}

// Pause stops a pool's rollouts.
func (c Controls) Pause(pool string) {
	c.Resume(pool)
	c[key(pause, pool)] = "true"
}

// Resume starts them again.
func (c Controls) Resume(pool string) {
	maps.DeleteFunc(c, func(k, _ string) bool {
		return k == key(pause, pool) || (pool == "" && strings.HasPrefix(k, pause+"."))
	})
	if c.Paused(pool) {
		c[key(pause, pool)] = "false"
	}
}

// Retry has a pool try again what has failed.
func (c Controls) Retry(pool string) { c[key(retry, pool)] = rand.Text()[:10] }

// Retried returns a word that changes whenever a pool is to try again.
func (c Controls) Retried(pool string) string { return c[retry] + c[key(retry, pool)] }
