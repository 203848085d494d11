package service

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

	"nodeagent/internal/await"
	"nodeagent/internal/calllog"
	"nodeagent/internal/config/kubeenv"
	"nodeagent/internal/text/problem"
)

const (
	dialTimeout = 2 * time.Second
	// ReplyTimeout is how long an ordinary request may take.
	ReplyTimeout = 20 * time.Second
	// MaxReply leaves room for a document of the full size, escaped in JSON.
	MaxReply = 2 * kubeenv.MaxInput
)

// Wire is the transport under every cloud's client library. It uses no proxy
// and follows no redirect. It also hides each failure from the library and
// reports it to Call instead: the libraries' own retries give up, ignore
// Retry-After and blur "absent" with "unreachable".
type Wire struct {
	// Next carries the requests.
	Next     http.RoundTripper
	endpoint *url.URL // nil for the library's own

	mu     sync.Mutex
	remote netip.AddrPort
}

// NewWire returns a wire to endpoint, or with nil to where each request says.
func NewWire(endpoint *url.URL) *Wire {
	w := &Wire{endpoint: endpoint}
	w.Next = &http.Transport{DialContext: w.dial, DisableCompression: true, IdleConnTimeout: 30 * time.Second}
	return w
}

// Client returns the client to give to a library.
func (w *Wire) Client() *http.Client { return &http.Client{Transport: w} }

func (w *Wire) dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.remote, _ = netip.ParseAddrPort(conn.RemoteAddr().String()) // always a TCP address
	return conn, nil
}

// Reached returns the address of the last connection, if there was one.
func (w *Wire) Reached() netip.AddrPort {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.remote
}

// SecureURL returns the endpoint's URL if it uses HTTPS, or else "".
func (w *Wire) SecureURL() string {
	if w.endpoint == nil || w.endpoint.Scheme != "https" {
		return ""
	}
	return w.endpoint.String()
}

// Reply is what the wire saw of the last request of one call.
type Reply struct {
	Body   []byte // nil if the path is absent
	ETag   string
	Absent bool
	err    error
}

type replyKey struct{}

// ErrThrottled is the refusal of a service that is asked too often.
var ErrThrottled = errors.New("429 Too Many Requests")

var errHidden = errors.New("reported through the wire")

// Call runs one request of a library, and returns what came of it.
func (w *Wire) Call(ctx context.Context, timeout time.Duration, request func(context.Context) error) (Reply, error) {
	var r Reply
	ctx, cancel := context.WithTimeout(context.WithValue(ctx, replyKey{}, &r), timeout)
	defer cancel()
	err := request(ctx)
	switch {
	case r.err != nil:
		return Reply{}, r.err
	case r.Absent:
		return r, nil
	}
	return r, err
}

// Send makes a request that no library does.
func (w *Wire) Send(ctx context.Context, method, url string, header http.Header, body string) (Reply, error) {
	return w.Call(ctx, ReplyTimeout, func(ctx context.Context) error {
		req, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
		if err != nil {
			return err
		}
		req.Header = header
		resp, err := w.Client().Do(req)
		if err != nil {
			return err
		}
		return resp.Body.Close()
	})
}

// RoundTrip implements http.RoundTripper for requests made inside Call.
func (w *Wire) RoundTrip(req *http.Request) (*http.Response, error) {
	r, ok := req.Context().Value(replyKey{}).(*Reply)
	if !ok {
		return nil, errors.New("a metadata request was made outside a call")
	}
	if w.endpoint != nil {
		req = req.Clone(req.Context())
		req.URL.Scheme, req.URL.Host, req.Host = w.endpoint.Scheme, w.endpoint.Host, w.endpoint.Host
	}
	resp, err := calllog.Transport{Next: w.Next}.RoundTrip(req)
	if err != nil {
		*r = Reply{err: err}
		return nil, errHidden
	}
	*r = readReply(req, resp)
	// A library must see a 401, to drop its expired session token.
	if r.Body == nil && resp.StatusCode != http.StatusUnauthorized {
		return nil, errHidden
	}
	resp.Body = io.NopCloser(bytes.NewReader(r.Body))
	return resp, nil
}

func readReply(req *http.Request, resp *http.Response) Reply {
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, MaxReply+1))
	switch {
	case resp.StatusCode == http.StatusNotFound && req.Method == http.MethodGet:
		return Reply{Absent: true}
	case resp.StatusCode != http.StatusOK:
		seconds, _ := strconv.Atoi(resp.Header.Get("Retry-After"))
		refusal := fmt.Errorf("%s %s: %s", req.Method, req.URL.Path, resp.Status)
		if resp.StatusCode == http.StatusTooManyRequests {
			refusal = fmt.Errorf("%s %s: %w", req.Method, req.URL.Path, ErrThrottled)
		}
		return Reply{err: await.RetryAfter(refusal, time.Duration(seconds)*time.Second)}
	case err != nil:
		return Reply{err: fmt.Errorf("%s %s: reading the reply: %w", req.Method, req.URL.Path, err)}
	case len(body) > MaxReply:
		return Reply{err: problem.New(problem.Place{Source: "metadata", Name: req.URL.Path}, "%v", kubeenv.ErrTooLarge)}
	}
	return Reply{Body: body, ETag: resp.Header.Get("Etag")}
}
