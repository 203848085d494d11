package lab

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"net/http"
	"regexp"
)

// Client returns an administrator's client on the switch, from a kubeconfig
// that holds its keys. It expects the name serverName, whatever it dials.
func (l *Lab) Client(kubeconfig, serverName string) (*http.Client, error) {
	pem := map[string][]byte{}
	for _, m := range regexp.MustCompile(`([\w-]+)-data: '?([\w+/=]+)`).FindAllStringSubmatch(kubeconfig, -1) {
		pem[m[1]], _ = base64.StdEncoding.DecodeString(m[2]) // then it is no key pair
	}
	pair, err := tls.X509KeyPair(pem["client-certificate"], pem["client-key"])
	config := &tls.Config{Certificates: []tls.Certificate{pair}, RootCAs: x509.NewCertPool(), ServerName: serverName}
	config.RootCAs.AppendCertsFromPEM(pem["certificate-authority"])
	return &http.Client{
		Transport: &http.Transport{TLSClientConfig: config, DialContext: l.Dial, DisableKeepAlives: true},
	}, err
}
