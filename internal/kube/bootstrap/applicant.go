package bootstrap

import (
	"errors"
	"time"

	"nodeagent/internal/await"
	"nodeagent/internal/config/kube"
	"nodeagent/internal/pki"
)

// Applicant wants a kubelet's certificate. Its key stays the same over all attempts, so the cluster gets one request.
type Applicant struct {
	key      *pki.Key
	request  []byte
	failures int
}

// Attempt calls ask once with the request for a node's certificate. Its error is one for an await.Wait.
func (a *Applicant) Attempt(node string, ask func(Request, *pki.Key) error) (err error) {
	if a.key == nil {
		if a.key, err = pki.NewKey(); err == nil {
			a.request, err = a.key.Request(kube.NodeUser+node, kube.NodeGroup)
		}
		if err != nil {
			return await.Stop(err)
		}
	}
	switch err := ask(Request{CSR: a.request}, a.key); {
	case errors.Is(err, ErrClosed):
		return await.NotYet("%w", err)
	case err != nil:
		a.failures++
		pause := await.Jitter(time.Duration(a.failures) * time.Second)
		if busy, ok := errors.AsType[*busyError](err); ok {
			pause = max(pause, busy.retryAfter)
		}
		return await.RetryAfter(err, pause)
	}
	return nil
}
