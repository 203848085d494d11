// Package calllog logs each HTTP request to an outside system at the debug level. It never logs a header, a body,
// a query or a URL's user, as any of them can hold a secret. It touches only the log.
package calllog

import (
	"context"
	"net/http"
	"time"

	"go.uber.org/zap"
)

type logKey struct{}

// NewContext returns a context whose requests are logged to log.
func NewContext(ctx context.Context, log *zap.Logger) context.Context {
	return context.WithValue(ctx, logKey{}, log)
}

// Transport logs the requests whose context comes from NewContext.
type Transport struct{ Next http.RoundTripper }

// RoundTrip implements http.RoundTripper.
func (t Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	log, ok := req.Context().Value(logKey{}).(*zap.Logger)
	if !ok || !log.Core().Enabled(zap.DebugLevel) {
		return t.Next.RoundTrip(req)
	}
	start := time.Now()
	resp, err := t.Next.RoundTrip(req)
	result := zap.Error(err)
	if err == nil {
		result = zap.Int("status", resp.StatusCode)
	}
	log.Debug("HTTP request", zap.String("method", req.Method), zap.String("host", req.URL.Host),
		zap.String("path", req.URL.Path), result, zap.Duration("duration", time.Since(start)))
	return resp, err
}
