// Package fetch reads and writes the URLs that the user gave. It makes https and http requests itself, and hands a
// bucket's URL to the cloud's object store. Its errors never hold a URL's password or query.
package fetch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"sync"
	"time"

	"golang.org/x/net/http/httpproxy"

	"nodeagent/internal/calllog"
	"nodeagent/internal/cloud"
	"nodeagent/internal/config/settings"
	"nodeagent/internal/metadata/service"
	"nodeagent/internal/text/pattern"
)

// Identity is the source of the instance's identity, such as a *metadata.Client.
type Identity interface {
	// Identity returns nil on a host that has none.
	Identity() service.Identity
}

// Client makes single attempts, which its callers retry.
type Client struct {
	Transport *http.Transport

	instance Identity
	open     sync.Once
	apis     cloud.Provider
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
	return &Client{instance: identity, Transport: &http.Transport{
		Proxy:                 func(r *http.Request) (*url.URL, error) { return choose(r.URL) },
		DialContext:           (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
		TLSHandshakeTimeout:   10 * time.Second,
		ResponseHeaderTimeout: 15 * time.Second,
		IdleConnTimeout:       30 * time.Second,
		// Checksums cover the bytes as they are stored.
		DisableCompression: true,
	}}
}

// Close drops the connections.
func (c *Client) Close() { c.Transport.CloseIdleConnections() }

// ErrNotFound is a 404.
var ErrNotFound = cloud.ErrNotFound

// failed puts a URL, without its secrets, in front of an error.
func failed(u *url.URL, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", settings.Shown(u), cloud.WithoutURL(err))
}

// Response is an open URL. The caller closes Body.
type Response struct {
	cloud.Object
	// Unframed is true if only the end of the connection marks the end of Body.
	Unframed bool
}

// Get opens a URL at an offset. A server that cannot resume sends the whole body, with no ContentRange.
func (c *Client) Get(ctx context.Context, u *url.URL, offset int64) (Response, error) {
	return c.get(ctx, u, cloud.GetOptions{Offset: offset})
}

func (c *Client) get(ctx context.Context, u *url.URL, options cloud.GetOptions) (Response, error) {
	if u.Scheme == "http" || u.Scheme == "https" {
		resp, err := c.getHTTP(ctx, u, options)
		return resp, failed(u, err)
	}
	store, err := c.store(u)
	if err != nil {
		return Response{}, failed(u, err)
	}
	object, err := store.Get(ctx, u.Host, key(u), options)
	if err != nil {
		return Response{}, failed(u, err)
	}
	return Response{Object: *object}, nil
}

func (c *Client) getHTTP(ctx context.Context, u *url.URL, options cloud.GetOptions) (Response, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, u.String(), nil)
	if err != nil {
		return Response{}, err
	}
	if options.Offset > 0 {
		req.Header.Set("Range", options.Range())
	}
	if options.IfNoneMatch != "" {
		req.Header.Set("If-None-Match", options.IfNoneMatch)
	}
	client := &http.Client{Transport: calllog.Transport{Next: c.Transport}, CheckRedirect: checkRedirect}
	resp, err := client.Do(req)
	if err != nil {
		return Response{}, err
	}
	object := cloud.Object{Body: resp.Body, Size: resp.ContentLength, ETag: resp.Header.Get("Etag")}
	switch contentRange := resp.Header.Get("Content-Range"); {
	case resp.StatusCode == http.StatusOK || resp.StatusCode == http.StatusNoContent:
	case resp.StatusCode == http.StatusPartialContent && contentRange != "":
		object.ContentRange = contentRange
	default:
		defer resp.Body.Close()
		return Response{}, cloud.StatusError(resp.StatusCode, resp.Header, reasonsIn(resp.Body)...)
	}
	return Response{object, resp.ContentLength < 0 && len(resp.TransferEncoding) == 0 && resp.ProtoMajor == 1}, nil
}

func checkRedirect(next *http.Request, before []*http.Request) error {
	next.Header.Del("Referer") // It would carry a signed query to the next host.
	switch {
	case before[0].URL.Scheme == "https" && next.URL.Scheme != "https":
		return errors.New("redirected from HTTPS to plain HTTP")
	case len(before) >= 10:
		return errors.New("redirected too often")
	}
	return nil
}

var reason = pattern.Lazy(`<(?:Code|Message|Details)>([^<\n]{1,300})|"message": *"([^"\n]{1,300})`)

// reasonsIn returns the code and message with which an object store refuses a signed URL.
// The rest of the body is left out, because it can quote the signature.
func reasonsIn(body io.Reader) (reasons []string) {
	data, _ := io.ReadAll(io.LimitReader(body, 4<<10)) // Ignore the error: the status is enough.
	for _, m := range reason().FindAllSubmatch(data, 2) {
		reasons = append(reasons, string(m[1])+string(m[2]))
	}
	return reasons
}

// Download copies a URL of any size to a writer.
func (c *Client) Download(ctx context.Context, from *url.URL, to io.Writer) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	timeout := time.AfterFunc(transferTime(0), func() { cancel(context.DeadlineExceeded) })
	defer timeout.Stop()
	resp, err := c.Get(ctx, from, 0)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	timeout.Reset(transferTime(resp.Size))
	_, err = io.Copy(to, resp.Body)
	return failed(from, err)
}

// Small is a short document.
type Small struct {
	Data []byte
	ETag string
	// Version is set if the document is in a bucket that numbers its versions.
	Version string
	// Unframed is true if only the end of the connection marked the document's end.
	Unframed bool
}

// ReadSmall reads at most limit bytes. It returns last if that is still current.
func (c *Client) ReadSmall(ctx context.Context, u *url.URL, limit int, last Small) (Small, error) {
	answer, err := c.readSmall(ctx, u, cloud.GetOptions{IfNoneMatch: last.ETag}, limit)
	if errors.Is(err, cloud.ErrNotModified) {
		return last, nil
	}
	return answer, err
}

// ReadVersion reads at most limit bytes of one version of an object in a bucket.
func (c *Client) ReadVersion(ctx context.Context, u *url.URL, limit int, version string) (Small, error) {
	answer, err := c.readSmall(ctx, u, cloud.GetOptions{Version: version}, limit)
	if err == nil && answer.Version != version {
		err = failed(u, fmt.Errorf("the reply is not the version %.80q", version))
	}
	return answer, err
}

func (c *Client) readSmall(ctx context.Context, u *url.URL, options cloud.GetOptions, limit int) (Small, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTime)
	defer cancel()
	resp, err := c.get(ctx, u, options)
	if err != nil {
		return Small{}, err
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(io.LimitReader(resp.Body, int64(limit)))
	if err != nil {
		return Small{}, failed(u, err)
	}
	return Small{data, resp.ETag, resp.Version, resp.Unframed}, nil
}
