// Package fetch makes requests for URLs that the user gave: https, http, and
// a cloud's buckets with the instance's own identity, which goes to no other host.
// Its errors never hold a URL's password or query.
package fetch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"golang.org/x/net/http/httpproxy"

	"nodeagent/internal/await"
	"nodeagent/internal/config/settings"
	"nodeagent/internal/metadata/clouds"
	"nodeagent/internal/metadata/service"
	"nodeagent/internal/text/pattern"
)

// Identity is the instance's own, from the metadata service.
type Identity interface {
	AskBucket(client *http.Client, req *http.Request) (*http.Response, error)
	AskToAttach(ctx context.Context, client *http.Client, volume string) (*http.Response, error)
}

// Client makes single attempts.
type Client struct {
	Identity  Identity
	Transport *http.Transport
}

// New returns a client that uses the kube-env's proxy, or else the environment's.
func New(identity Identity, proxy settings.Proxy) *Client {
	config := httpproxy.FromEnvironment()
	if vars := proxy.Environment(); len(vars) > 0 {
		config = &httpproxy.Config{
			HTTPProxy: vars["HTTP_PROXY"], HTTPSProxy: vars["HTTPS_PROXY"], NoProxy: vars["NO_PROXY"],
		}
	}
	choose := config.ProxyFunc()
	return &Client{identity, &http.Transport{
		Proxy:                 func(r *http.Request) (*url.URL, error) { return choose(r.URL) },
		DialContext:           (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
		TLSHandshakeTimeout:   10 * time.Second,
		ResponseHeaderTimeout: 15 * time.Second,
		IdleConnTimeout:       30 * time.Second,
		// A hash is of the bytes as they are stored.
		DisableCompression: true,
	}}
}

// Close drops the connections.
func (c *Client) Close() { c.Transport.CloseIdleConnections() }

// ErrNotFound is a 404.
var ErrNotFound = errors.New("404 Not Found")

// Get returns a reply of status 200, 206 or 304.
func (c *Client) Get(ctx context.Context, u *url.URL, header http.Header) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, u.String(), nil)
	if err != nil {
		return nil, err
	}
	if header != nil {
		req.Header = header.Clone()
	}
	return c.do(req, u)
}

// do sends a request. Its errors name u.
func (c *Client) do(req *http.Request, u *url.URL) (*http.Response, error) {
	resp, err := c.send(req)
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", settings.Shown(u), err)
	}
	switch resp.StatusCode {
	case http.StatusOK, http.StatusNoContent, http.StatusPartialContent, http.StatusNotModified:
		return resp, nil
	case http.StatusNotFound:
		err = fmt.Errorf("%w%s", ErrNotFound, reasonIn(resp.Body))
	default:
		err = errors.New(resp.Status + reasonIn(resp.Body))
	}
	resp.Body.Close()
	seconds, _ := strconv.Atoi(resp.Header.Get("Retry-After"))
	return nil, await.RetryAfter(fmt.Errorf("%s: %w", settings.Shown(u), err), time.Duration(seconds)*time.Second)
}

var reason = pattern.Lazy(`<(?:Code|Message|Details)>([^<\n]{1,300})|"message": *"([^"\n]{1,300})`)

// reasonIn returns what a bucket's refusal says. The rest of such a body may quote the request's signature.
func reasonIn(body io.Reader) (text string) {
	data, _ := io.ReadAll(io.LimitReader(body, 4<<10)) // the status alone will do
	for _, m := range reason().FindAllSubmatch(data, 2) {
		text += ": " + string(m[1]) + string(m[2])
	}
	return text
}

// Attach asks the instance's cloud for a volume, which appears a little later.
func (c *Client) Attach(ctx context.Context, volume string) error {
	ctx, cancel := context.WithTimeout(ctx, requestTime)
	defer cancel()
	resp, err := c.Identity.AskToAttach(ctx, c.AsInstance(), volume)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return errors.New(resp.Status + reasonIn(resp.Body))
	}
	return nil
}

// Small is a short document.
type Small struct {
	Data []byte
	ETag string
	// Version is a bucket's, if that keeps versions.
	Version string
	// Unframed says that only the end of the connection marked its end.
	Unframed bool
}

// ReadSmall reads at most limit bytes. It returns last if that is still current.
func (c *Client) ReadSmall(ctx context.Context, u *url.URL, limit int, last Small) (Small, error) {
	header := http.Header{}
	if last.ETag != "" {
		header.Set("If-None-Match", last.ETag)
	}
	return c.readSmall(ctx, u, header, limit, last)
}

// ReadVersion reads at most limit bytes of one version of an object in a bucket.
func (c *Client) ReadVersion(ctx context.Context, u *url.URL, limit int, version string) (Small, error) {
	header := http.Header{}
	header.Set(service.WantedVersion, url.Values{clouds.BucketOf(u.Scheme).VersionParameter: {version}}.Encode())
	answer, err := c.readSmall(ctx, u, header, limit, Small{})
	if err == nil && answer.Version != version {
		err = fmt.Errorf("%s: the answer is not of the version %.80q", settings.Shown(u), version)
	}
	return answer, err
}

func (c *Client) readSmall(ctx context.Context, u *url.URL, header http.Header, limit int, last Small) (Small, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTime)
	defer cancel()
	resp, err := c.Get(ctx, u, header)
	if err != nil {
		return Small{}, err
	}
	defer resp.Body.Close()
	if resp.StatusCode == http.StatusNotModified {
		return last, nil
	}
	data, err := io.ReadAll(io.LimitReader(resp.Body, int64(limit)))
	if err != nil {
		return Small{}, fmt.Errorf("%s: %w", settings.Shown(u), err)
	}
	unframed := resp.ContentLength < 0 && len(resp.TransferEncoding) == 0 && resp.ProtoMajor == 1
	version := resp.Header.Get(clouds.BucketOf(u.Scheme).VersionHeader)
	if version == "null" { // as from a bucket that keeps none
		version = ""
	}
	return Small{data, resp.Header.Get("Etag"), version, unframed}, nil
}

func (c *Client) send(req *http.Request) (*http.Response, error) {
	if slices.Contains(clouds.BucketSchemes(), req.URL.Scheme) {
		return c.Identity.AskBucket(c.AsInstance(), req)
	}
	client := &http.Client{Transport: c.Transport, CheckRedirect: checkRedirect}
	return client.Do(req)
}

// AsInstance returns a client that takes the instance's identity to no other host.
func (c *Client) AsInstance() *http.Client {
	never := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &http.Client{Transport: c.Transport, CheckRedirect: never}
}

func checkRedirect(next *http.Request, before []*http.Request) error {
	next.Header.Del("Referer") // it would carry a signed query to the next host
	switch {
	case before[0].URL.Scheme == "https" && next.URL.Scheme != "https":
		return errors.New("redirected from HTTPS to plain HTTP")
	case len(before) >= 10:
		return errors.New("redirected too often")
	}
	return nil
}
