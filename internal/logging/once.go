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
	o.WarnWith(fmt.Sprint(cause), message, zap.Error(cause))
}

// WarnWith is Warn for a warning that has fields. key tells it apart from others with the same message.
func (o *Once) WarnWith(key, message string, fields ...zap.Field) {
	if _, seen := o.seen.LoadOrStore(message+key, true); !seen {
		o.log.Warn(message, fields...)
	}
}

// Reset lets every warning be logged again. The converge loop calls it when the input changes.
func (o *Once) Reset() { o.seen.Clear() }
