// Package kubeapi is the little of the Kubernetes API that the agent uses.
// client-go would double the binary's size and start-up time.
package kubeapi

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"nodeagent/internal/kube/kubeconfig"
)

const (
	dialTimeout    = 2 * time.Second
	requestTimeout = 10 * time.Second
)

// Agent is the name under which the server records the fields that this program has set.
const Agent = "nodeagent"

// Files reads the files that a kubeconfig names, from the host or from a plan.
type Files func(path string) ([]byte, error)

// Client talks to one API server. On a host, that is never through a proxy.
type Client struct {
	Server string
	date   atomic.Pointer[string]
	token  string
	tls    *tls.Config
	http   *http.Client
	// limit bounds a reply, if it is not 0.
	limit int64
	// accept asks for another form of replies, if it is not empty.
	accept string
}

// Load reads a kubeconfig.
func Load(read Files, path string) (kubeconfig.Config, error) {
	data, err := read(path)
	if err != nil {
		return kubeconfig.Config{}, err
	}
	login, err := kubeconfig.Parse(data)
	if err != nil {
		return login, fmt.Errorf("%s: %w", path, err)
	}
	return login, nil
}

// Open is Load and New.
func Open(read Files, path string) (*Client, error) {
	login, err := Load(read, path)
	if err != nil {
		return nil, err
	}
	return New(read, login)
}

// New returns a client that logs in as a kubeconfig says.
func New(read Files, login kubeconfig.Config) (*Client, error) {
	ca, err := read(login.CAFile)
	if err != nil {
		return nil, err
	}
	config := &tls.Config{RootCAs: x509.NewCertPool(), MinVersion: tls.VersionTLS12}
	config.RootCAs.AppendCertsFromPEM(ca)
	if login.CertFile != "" {
		cert, certErr := read(login.CertFile)
		key, keyErr := read(login.KeyFile)
		pair, err := tls.X509KeyPair(cert, key)
		if err := cmp.Or(certErr, keyErr, err); err != nil {
			return nil, err
		}
		config.Certificates = []tls.Certificate{pair}
	}
	c := newClient(login.Server, config)
	c.token = login.Token
	return c, nil
}

// Untrusted returns a client that does not verify its server, and so has no
// credential to give away. The caller must verify what it reads.
func Untrusted(server string) *Client {
	c := newClient(server, &tls.Config{InsecureSkipVerify: true, MinVersion: tls.VersionTLS12})
	c.limit = 2 << 20
	return c
}

// Over returns a client whose transport logs in for it.
func Over(server string, transport http.RoundTripper) *Client {
	c := newClient(server, nil)
	c.Through(transport)
	return c
}

func newClient(server string, config *tls.Config) *Client {
	return &Client{Server: server, tls: config, http: &http.Client{
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport: &http.Transport{
			TLSClientConfig: config, TLSHandshakeTimeout: requestTimeout / 2, DisableCompression: true,
			DialContext: (&net.Dialer{Timeout: dialTimeout}).DialContext,
		},
	}}
}

// Through has the requests carried by another transport. It comes before the first.
func (c *Client) Through(transport http.RoundTripper) { c.http.Transport = transport }

// TLS returns the client's certificate and authorities.
func (c *Client) TLS() *tls.Config { return c.tls }

// Close drops the connections. A nil client has none.
func (c *Client) Close() {
	if c != nil {
		c.http.CloseIdleConnections()
	}
}

// StatusError is a refusal by the server.
type StatusError struct {
	Code    int
	Message string
	Details StatusDetails
}

// StatusDetails names the object that a refusal is about, and its fields that are at fault.
type StatusDetails struct {
	Kind, Name string
	Causes     []struct{ Reason, Field, Message string }
}

func (e *StatusError) Error() string {
	return fmt.Sprintf("%d %s: %.300s", e.Code, http.StatusText(e.Code), e.Message)
}

// Code returns the HTTP status of a refusal, or 0 for any other error.
func Code(err error) int {
	if refusal, ok := errors.AsType[*StatusError](err); ok {
		return refusal.Code
	}
	return 0
}

// Get reads a path, or a whole URL. into may be nil.
func (c *Client) Get(ctx context.Context, path string, into any) error {
	return c.do(ctx, http.MethodGet, path, "", nil, into)
}

// Post sends an object. into may be nil.
func (c *Client) Post(ctx context.Context, path string, object, into any) error {
	return c.do(ctx, http.MethodPost, path, "application/json", object, into)
}

// Put replaces an object.
func (c *Client) Put(ctx context.Context, path string, object any) error {
	return c.do(ctx, http.MethodPut, path, "application/json", object, nil)
}

// Stream is Post for a reply that may take long.
func (c *Client) Stream(ctx context.Context, path string, object any) (io.ReadCloser, error) {
	return c.send(ctx, http.MethodPost, path, "application/json", object)
}

// Apply makes an object be as given, by server-side apply. It may be YAML text.
func (c *Client) Apply(ctx context.Context, path string, object any) error {
	return c.do(ctx, http.MethodPatch, path+"?fieldManager="+Agent+"&force=true", "application/apply-patch+yaml",
		object, nil)
}

// Patch merges fields into an object. A nil value removes its field.
func (c *Client) Patch(ctx context.Context, path string, patch any) error {
	return c.do(ctx, http.MethodPatch, path, "application/merge-patch+json", patch, nil)
}

// PatchLists is Patch, but merges a list's items by their keys, as a Node's conditions need.
func (c *Client) PatchLists(ctx context.Context, path string, patch any) error {
	return c.do(ctx, http.MethodPatch, path, "application/strategic-merge-patch+json", patch, nil)
}

// Delete removes an object, if it is there.
func (c *Client) Delete(ctx context.Context, path string) error {
	if err := c.do(ctx, http.MethodDelete, path, "", nil, nil); Code(err) != http.StatusNotFound {
		return err
	}
	return nil
}

// Purge removes an object at once, if it is there. It fails if another has taken its name.
func (c *Client) Purge(ctx context.Context, path, uid string) error {
	options := map[string]any{"gracePeriodSeconds": 0, "preconditions": map[string]string{"uid": uid}}
	if err := c.do(ctx, http.MethodDelete, path, "application/json", options, nil); Code(err) != http.StatusNotFound {
		return err
	}
	return nil
}

func (c *Client) do(ctx context.Context, method, path, contentType string, body, into any) error {
	ctx, cancel := context.WithTimeoutCause(ctx, requestTimeout,
		errors.New("no answer within "+requestTimeout.String()))
	defer cancel()
	reply, err := c.send(ctx, method, path, contentType, body)
	if err != nil {
		return err
	}
	defer reply.Close()
	if c.limit > 0 {
		reply = http.MaxBytesReader(nil, reply, c.limit)
	}
	if into != nil {
		err = json.NewDecoder(reply).Decode(into)
	}
	_, _ = io.Copy(io.Discard, reply) // so that the connection is kept
	return err
}

func (c *Client) send(ctx context.Context, method, path, contentType string, body any) (_ io.ReadCloser, err error) {
	payload, isText := body.([]byte)
	if body != nil && !isText {
		payload, err = json.Marshal(body)
		if err != nil {
			return nil, err
		}
	}
	if strings.HasPrefix(path, "/") {
		path = c.Server + path
	}
	req, err := http.NewRequestWithContext(ctx, method, path, bytes.NewReader(payload))
	if err != nil {
		return nil, err
	}
	req.Header.Set("User-Agent", Agent)
	if contentType != "" {
		req.Header.Set("Content-Type", contentType)
	}
	if c.accept != "" {
		req.Header.Set("Accept", c.accept)
	}
	if c.token != "" {
		req.Header.Set("Authorization", "Bearer "+c.token)
	}
	resp, err := c.http.Do(req)
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		return nil, wrapped.Err
	}
	date := resp.Header.Get("Date")
	c.date.Store(&date)
	if resp.StatusCode >= http.StatusMultipleChoices {
		defer resp.Body.Close()
		return nil, refusal(resp)
	}
	return resp.Body, nil
}

// Date returns the server's time at its last reply, or zero.
func (c *Client) Date() (date time.Time) {
	if text := c.date.Load(); text != nil {
		date, _ = http.ParseTime(*text)
	}
	return date
}

func refusal(resp *http.Response) error {
	body, _ := io.ReadAll(io.LimitReader(resp.Body, 64<<10)) // the status alone will do
	var status struct {
		Message string
		Details StatusDetails
	}
	if json.Unmarshal(body, &status) != nil {
		// A health endpoint lists every check, and marks those that fail.
		for line := range strings.Lines(string(body)) {
			if !strings.HasPrefix(line, "[+]") && status.Message == "" {
				status.Message = strings.TrimSpace(line)
			}
		}
	}
	return &StatusError{resp.StatusCode, status.Message, status.Details}
}
