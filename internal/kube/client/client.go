// Package client builds client-go's clients from a host's credentials, and has the reads that several packages share.
// It reads credential files and talks to one API server. On a host, it never uses a proxy.
package client

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	certificatesclient "k8s.io/client-go/kubernetes/typed/certificates/v1"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
)

// FieldManager is the name under which the API server records the fields that the agent sets. It is also the
// User-Agent, from which the server takes that name for requests that give none.
const FieldManager = "nodeagent"

// ReconnectTime is the longest pause that a Kubernetes client makes before it tries a failed watch again.
const ReconnectTime = time.Minute

// readRetries limits how often client-go repeats a read after a Retry-After or a broken connection. Its default of
// ten would hold a poll for ten seconds behind a load balancer that has no master yet.
const readRetries = 2

// Client has the clients of the API groups that the agent uses. They share their connections.
type Client struct {
	// Server is the API server's URL.
	Server       string
	Core         coreclient.CoreV1Interface
	Certificates certificatesclient.CertificatesV1Interface
	Coordination coordinationclient.CoordinationV1Interface
	Dynamic      dynamic.Interface

	hasToken, hasCertificate bool
	http                     *http.Client
	transport                *transport
	// network is nil unless this client owns its connections.
	network *http.Transport
}

// ForConfig returns a client for any client-go configuration, such as a user's kubeconfig. Its connections belong to
// client-go's process-wide cache, so a daemon must use a Factory instead.
func ForConfig(config *rest.Config) (*Client, error) {
	config = withDefaults(config)
	observed := &transport{}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		observed.next = next
		return observed
	})
	authenticated, err := rest.TransportFor(config)
	if err != nil {
		return nil, err
	}
	if config.ExecProvider != nil {
		authenticated = abandonable{authenticated}
	}
	return assemble(config, authenticated, observed)
}

func withDefaults(config *rest.Config) *rest.Config {
	config = rest.CopyConfig(config)
	config.UserAgent = FieldManager
	config.ContentType, config.AcceptContentTypes = runtime.ContentTypeJSON, runtime.ContentTypeJSON
	config.QPS = -1 // a client-side limit would only delay a boot; the server asks for pauses with Retry-After
	routeKlog()
	return config
}

func assemble(config *rest.Config, authenticated http.RoundTripper, observed *transport) (*Client, error) {
	c := &Client{
		Server: config.Host, hasToken: config.BearerToken != "", hasCertificate: len(config.CertData) > 0,
		transport: observed,
		http: &http.Client{
			Transport: authenticated,
			// A redirect would carry the token to another server.
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	}
	core, err := coreclient.NewForConfigAndClient(config, c.http)
	if err != nil {
		return nil, err
	}
	certificates, err := certificatesclient.NewForConfigAndClient(config, c.http)
	if err != nil {
		return nil, err
	}
	coordination, err := coordinationclient.NewForConfigAndClient(config, c.http)
	if err != nil {
		return nil, err
	}
	if c.Dynamic, err = dynamic.NewForConfigAndClient(config, c.http); err != nil {
		return nil, err
	}
	c.Core = coreclient.New(fewRetries{core.RESTClient()})
	c.Certificates = certificatesclient.New(fewRetries{certificates.RESTClient()})
	c.Coordination = coordinationclient.New(fewRetries{coordination.RESTClient()})
	return c, nil
}

// fewRetries applies readRetries.
type fewRetries struct{ rest.Interface }

func (r fewRetries) Get() *rest.Request { return r.Interface.Get().MaxRetries(readRetries) }

// Close closes the idle connections. It may be called on a nil client.
func (c *Client) Close() {
	if c != nil && c.network != nil {
		c.network.CloseIdleConnections()
	}
}

// HTTP returns a client with the same credentials and connections, for endpoints outside the Kubernetes API.
func (c *Client) HTTP() *http.Client { return c.http }

// Date returns the server's time at its last response, or zero.
func (c *Client) Date() time.Time {
	if date := c.transport.date.Load(); date != nil {
		return *date
	}
	return time.Time{}
}

// Probe asks a health endpoint once. Its error names the first check that fails.
func (c *Client) Probe(ctx context.Context, url string) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	resp, err := c.http.Do(req)
	if err != nil {
		return Explain(err)
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(io.LimitReader(resp.Body, 64<<10)) // the status code alone is enough
	if resp.StatusCode < http.StatusMultipleChoices {
		return nil
	}
	status := metav1.Status{Status: metav1.StatusFailure, Code: int32(resp.StatusCode)}
	for line := range strings.Lines(string(body)) {
		if !strings.HasPrefix(line, "[+]") && status.Message == "" { // "[+]" marks a check that passes
			status.Message = strings.TrimSpace(line)
		}
	}
	return Explain(&apierrors.StatusError{ErrStatus: status})
}

// CanJoin returns why the client may not ask for a node's certificate, or nil.
func (c *Client) CanJoin(ctx context.Context) error {
	if !c.hasToken && !c.hasCertificate { // the node joins by cloud identity
		return ErrNoCertificate
	}
	none := Named("-")
	none.Limit = 1
	if _, err := c.Certificates.CertificateSigningRequests().List(ctx, none); err != nil {
		return fmt.Errorf("joining at %s: %w", c.Server, Explain(err))
	}
	return nil
}

// CanProxy returns why the client may not do kube-proxy's work, or nil.
func (c *Client) CanProxy(ctx context.Context) error {
	_, err := c.Core.Services(metav1.NamespaceDefault).List(ctx, metav1.ListOptions{Limit: 1})
	switch err = Explain(err); {
	case IsDenied(err) && !c.hasToken && c.hasCertificate:
		return fmt.Errorf("the API server refuses kube-proxy's certificate; the masters need NODE_IDENTITIES: %w", err)
	case IsDenied(err):
		return fmt.Errorf("the API server refuses KUBE_PROXY_TOKEN; give the one that the master has: %w", err)
	}
	return err
}
