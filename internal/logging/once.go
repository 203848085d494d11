package logging

import (
	"fmt"
	"sync"

	"go.uber.org/zap"
)

// Once logs each warning only once, although the daemon meets the same problem at every repair.
// It is safe for concurrent use.
type Once struct {
	log  *zap.Logger
	seen sync.Map
}

// NewOnce returns a Once that writes to log.
func NewOnce(log *zap.Logger) *Once { return &Once{log: log} }

// Warn logs a warning, unless the same message and cause have been logged since the last Reset. cause may be nil.
func (o *Once) Warn(message string, cause error) {
	if _, seen := o.seen.LoadOrStore(fmt.Sprint(message, cause), true); !seen {
		o.log.Warn(message, zap.Error(cause))
	}
}

// Reset lets every warning be logged again. The converge loop calls it when the input changes.
func (o *Once) Reset() { o.seen.Clear() }
