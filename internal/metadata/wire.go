package metadata

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"nodeagent/internal/config/kubeenv"
	"nodeagent/internal/sys/await"
	"nodeagent/internal/text/problem"
)

const (
	dialTimeout  = 2 * time.Second
	replyTimeout = 20 * time.Second
	// maxReply leaves room for a document of the full size, escaped in JSON.
	maxReply = 2 * kubeenv.MaxInput
)

// wire is the transport under every cloud's client library. It uses no proxy
// and follows no redirect. It also hides each failure from the library and
// reports it to call instead: the libraries' own retries give up, ignore
// Retry-After and blur "absent" with "unreachable".
type wire struct {
	endpoint *url.URL // nil for the library's own
	next     http.RoundTripper

	mu     sync.Mutex
	remote netip.AddrPort
}

func newWire(endpoint *url.URL) *wire {
	w := &wire{endpoint: endpoint}
	w.next = &http.Transport{DialContext: w.dial, DisableCompression: true, IdleConnTimeout: 30 * time.Second}
	return w
}

func (w *wire) client() *http.Client { return &http.Client{Transport: w} }

func (w *wire) dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.remote, _ = netip.ParseAddrPort(conn.RemoteAddr().String()) // always a TCP address
	return conn, nil
}

func (w *wire) reached() netip.AddrPort {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.remote
}

// reply is what the wire saw of the last request of one call.
type reply struct {
	body   []byte // nil if the path is absent
	etag   string
	absent bool
	err    error
}

type replyKey struct{}

var errHidden = errors.New("reported through the wire")

// call runs one request of a library, and returns what came of it.
func (w *wire) call(ctx context.Context, timeout time.Duration, request func(context.Context) error) (reply, error) {
	var r reply
	ctx, cancel := context.WithTimeout(context.WithValue(ctx, replyKey{}, &r), timeout)
	defer cancel()
	err := request(ctx)
	switch {
	case r.err != nil:
		return reply{}, r.err
	case r.absent:
		return r, nil
	}
	return r, err
}

// send makes a request that no library does.
func (w *wire) send(ctx context.Context, method, url string, header http.Header, body string) (reply, error) {
	return w.call(ctx, replyTimeout, func(ctx context.Context) error {
		req, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
		if err != nil {
			return err
		}
		req.Header = header
		resp, err := w.client().Do(req)
		if err != nil {
			return err
		}
		return resp.Body.Close()
	})
}

// RoundTrip implements http.RoundTripper for requests made inside call.
func (w *wire) RoundTrip(req *http.Request) (*http.Response, error) {
	r, ok := req.Context().Value(replyKey{}).(*reply)
	if !ok {
		return nil, errors.New("a metadata request was made outside a call")
	}
	if w.endpoint != nil {
		req = req.Clone(req.Context())
		req.URL.Scheme, req.URL.Host, req.Host = w.endpoint.Scheme, w.endpoint.Host, w.endpoint.Host
	}
	resp, err := w.next.RoundTrip(req)
	if err != nil {
		*r = reply{err: err}
		return nil, errHidden
	}
	*r = readReply(req, resp)
	// The AWS library must see a 401, to drop its expired token.
	if r.body == nil && resp.StatusCode != http.StatusUnauthorized {
		return nil, errHidden
	}
	resp.Body = io.NopCloser(bytes.NewReader(r.body))
	return resp, nil
}

func readReply(req *http.Request, resp *http.Response) reply {
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxReply+1))
	switch {
	case resp.StatusCode == http.StatusNotFound && req.Method == http.MethodGet:
		return reply{absent: true}
	case resp.StatusCode != http.StatusOK:
		seconds, _ := strconv.Atoi(resp.Header.Get("Retry-After"))
		return reply{err: await.RetryAfter(fmt.Errorf("%s %s: %s", req.Method, req.URL.Path, resp.Status), time.Duration(seconds)*time.Second)}
	case err != nil:
		return reply{err: fmt.Errorf("%s %s: reading the reply: %w", req.Method, req.URL.Path, err)}
	case len(body) > maxReply:
		return reply{err: problem.New(problem.Place{Source: "metadata", Name: req.URL.Path}, "%v", kubeenv.ErrTooLarge)}
	}
	return reply{body: body, etag: resp.Header.Get("Etag")}
}
