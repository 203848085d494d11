package client

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"nodeagent/internal/kube/kubeconfig"
	"nodeagent/internal/plan"
)

const (
	dialTimeout      = 2 * time.Second
	handshakeTimeout = 5 * time.Second
	// maxUntrusted limits the size of a response from a server that has not been verified.
	maxUntrusted = 2 << 20
)

// ErrNoCertificate says that the kubelet has not been issued its certificate yet.
var ErrNoCertificate = errors.New("the kubelet has no certificate yet")

// Files reads a kubeconfig and the files that it names, from the host or from a plan.
type Files func(path string) ([]byte, error)

// Planned reads files as a plan would write them.
func Planned(p *plan.Plan) Files {
	return func(path string) ([]byte, error) {
		if f, ok := p.File(path); ok {
			return f.Data, nil
		}
		return nil, errors.New(path + " is not in the plan")
	}
}

// Factory makes clients from a host's credentials. Each client reads its files once, and has its own connections.
type Factory struct {
	Read Files
	// Transport, if it is set, carries all requests in place of the network.
	Transport http.RoundTripper
}

// Load reads a kubeconfig that the agent wrote.
func (f Factory) Load(path string) (kubeconfig.Config, error) {
	data, err := f.Read(path)
	if err != nil {
		return kubeconfig.Config{}, err
	}
	// The decoder's error is dropped, because it may quote a token.
	if file, err := clientcmd.Load(data); err == nil && file.Contexts[file.CurrentContext] != nil {
		current := file.Contexts[file.CurrentContext]
		cluster, user := file.Clusters[current.Cluster], file.AuthInfos[current.AuthInfo]
		if cluster != nil && user != nil {
			return kubeconfig.Config{
				Server: cluster.Server, CAFile: cluster.CertificateAuthority,
				CertFile: user.ClientCertificate, KeyFile: user.ClientKey, Token: user.Token,
			}, nil
		}
	}
	return kubeconfig.Config{}, errors.New(path + " is not a kubeconfig with a current cluster and user")
}

// Open returns a client for a kubeconfig that the agent wrote.
func (f Factory) Open(path string) (*Client, error) {
	login, err := f.Load(path)
	if err != nil {
		return nil, err
	}
	return f.New(login)
}

// Own returns a client with the host's own identity: the agent's on a master, and the kubelet's on a node.
func (f Factory) Own(master bool) (*Client, error) {
	if master {
		return f.Open(plan.AgentKubeconfig)
	}
	login, err := f.Load(plan.BootstrapKubeconfig)
	if err != nil {
		return nil, err
	}
	if _, err := f.Read(plan.KubeletClientCert); err != nil {
		return nil, ErrNoCertificate
	}
	return f.New(kubeconfig.Config{
		Server: login.Server, CAFile: login.CAFile, CertFile: plan.KubeletClientCert, KeyFile: plan.KubeletClientCert,
	})
}

// New returns a client that trusts only the login's CA.
func (f Factory) New(login kubeconfig.Config) (_ *Client, err error) {
	config := &rest.Config{Host: login.Server, BearerToken: login.Token}
	if config.CAData, err = f.readPEM(login.CAFile); err != nil {
		return nil, err
	}
	if login.CertFile != "" {
		if config.CertData, err = f.readPEM(login.CertFile); err != nil {
			return nil, err
		}
		if config.KeyData, err = f.readPEM(login.KeyFile); err != nil {
			return nil, err
		}
	}
	return f.connect(config, 0)
}

// readPEM refuses an empty file, for which client-go would trust the system's CAs, or send no certificate.
func (f Factory) readPEM(path string) ([]byte, error) {
	data, err := f.Read(path)
	if err == nil && len(data) == 0 {
		return nil, fmt.Errorf("%s is empty", path)
	}
	return data, err
}

// Untrusted returns a client that neither verifies its server nor sends credentials. The caller must verify
// what it reads.
func Untrusted(server string) (*Client, error) {
	return Factory{}.connect(&rest.Config{Host: server, TLSClientConfig: rest.TLSClientConfig{Insecure: true}},
		maxUntrusted)
}

// connect bypasses client-go's transport cache, which would keep a transport for every certificate ever used.
func (f Factory) connect(config *rest.Config, limit int64) (*Client, error) {
	config = withDefaults(config)
	tlsConfig, err := rest.TLSConfigFor(config)
	if err != nil {
		return nil, err
	}
	network := &http.Transport{
		TLSClientConfig: tlsConfig, TLSHandshakeTimeout: handshakeTimeout, DisableCompression: true,
		DialContext: (&net.Dialer{Timeout: dialTimeout}).DialContext,
	}
	observed := &transport{next: network, limit: limit}
	if f.Transport != nil {
		observed.next = f.Transport
	}
	authenticated, err := rest.HTTPWrappersForConfig(config, observed)
	if err != nil {
		return nil, err
	}
	c, err := assemble(config, authenticated, observed)
	if err != nil {
		return nil, err
	}
	c.network = network
	return c, nil
}
