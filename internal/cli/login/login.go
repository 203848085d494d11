package login

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"nodeagent/internal/kube/kubeapi"
	"nodeagent/internal/text/problem"
)

// credential is what a person proves who they are with.
type credential struct {
	token string
	pair  tls.Certificate
	// expires may be zero.
	expires time.Time
}

// session carries requests, and logs in anew once its credential has expired or been refused.
type session struct {
	// ctx is the command's, as a plugin that waits for a person outlasts any one request.
	ctx       context.Context
	cluster   cluster
	user      user
	transport *http.Transport

	mu   sync.Mutex
	held *credential
}

// Open returns a client that has logged in. A kubeconfig that cannot be used is bad input.
func Open(ctx context.Context, o Options) (*kubeapi.Client, error) {
	s, err := newSession(ctx, o)
	if err == nil && s.user.Exec == nil {
		_, err = s.credential()
	}
	if err != nil {
		return nil, problem.New(problem.Place{Name: "kubeconfig"}, "%v", err)
	}
	_, err = s.credential()
	return kubeapi.Over(s.cluster.Server, s), err
}

func newSession(ctx context.Context, o Options) (*session, error) {
	c, u, err := o.choose()
	if err != nil {
		return nil, err
	}
	if !strings.Contains(c.Server, "://") {
		c.Server = "https://" + c.Server
	}
	c.Server = strings.TrimSuffix(c.Server, "/")
	s := &session{ctx: ctx, cluster: c, user: u}
	config := &tls.Config{
		ServerName: c.ServerName, InsecureSkipVerify: c.Insecure, MinVersion: tls.VersionTLS12,
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			held, err := s.credential()
			return &held.pair, err
		},
	}
	s.transport = &http.Transport{
		Proxy: http.ProxyFromEnvironment, TLSClientConfig: config, ForceAttemptHTTP2: true,
		HTTP2: &http.HTTP2Config{SendPingTimeout: 15 * time.Second}, // a watch must not outlive its master
	}
	ca, err := c.dir.read(c.CAData, c.CAFile)
	if err != nil {
		return nil, fmt.Errorf("certificate-authority: %w", err)
	}
	if len(ca) > 0 {
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(ca) {
			return nil, errors.New("certificate-authority holds no certificate")
		}
	}
	if c.Proxy != "" {
		proxy, err := url.Parse(c.Proxy)
		if err != nil {
			return nil, errors.New("proxy-url is not a URL")
		}
		s.transport.Proxy = http.ProxyURL(proxy)
	}
	return s, nil
}

func (s *session) credential() (credential, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.held != nil && (s.held.expires.IsZero() || time.Now().Before(s.held.expires)) {
		return *s.held, nil
	}
	fresh, err := s.user.written()
	if err == nil && s.user.Exec != nil && fresh.token == "" && fresh.pair.Leaf == nil {
		fresh, err = s.user.Exec.run(s.ctx, s.user.dir, s.cluster)
	}
	if err == nil {
		s.held = &fresh
	}
	return fresh, err
}

// written returns the credential that is in the kubeconfig, or in files.
func (u user) written() (c credential, err error) {
	if u.Provider.Name != "" && u.Provider.Config["id-token"] == "" {
		return c, fmt.Errorf("the auth-provider %s has no id-token; use its exec plugin", u.Provider.Name)
	}
	token, tokenErr := u.dir.read("", u.TokenFile)
	cert, certErr := u.dir.read(u.CertData, u.CertFile)
	key, keyErr := u.dir.read(u.KeyData, u.KeyFile)
	c.token = strings.TrimSpace(cmp.Or(string(token), u.Token, u.Provider.Config["id-token"]))
	if len(cert)+len(key) > 0 {
		c.pair, err = tls.X509KeyPair(cert, key)
	}
	if err := cmp.Or(tokenErr, certErr, keyErr, err); err != nil {
		return c, fmt.Errorf("the user's credential: %w", err)
	}
	return c, nil
}

func (s *session) RoundTrip(req *http.Request) (*http.Response, error) {
	held, err := s.credential()
	if err != nil {
		return nil, err
	}
	req = req.Clone(req.Context())
	switch {
	case req.URL.Scheme != "https": // as with kubectl proxy, which needs no secret
	case held.token != "":
		req.Header.Set("Authorization", "Bearer "+held.token)
	case s.user.Username != "":
		req.SetBasicAuth(s.user.Username, s.user.Password)
	}
	if s.user.As != "" {
		req.Header["Impersonate-User"], req.Header["Impersonate-Group"] = []string{s.user.As}, s.user.AsGroups
	}
	resp, err := s.transport.RoundTrip(req)
	if err == nil && resp.StatusCode == http.StatusUnauthorized {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.held = nil
		s.transport.CloseIdleConnections() // a certificate is shown only as one is made
	}
	return resp, err
}
