package pki

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"
)

const caLifetime = 10 * 365 * 24 * time.Hour

// NewKey makes a P-256 key, which takes microseconds where RSA takes a
// noticeable part of a boot.
func NewKey() (*Key, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	der, err := x509.MarshalECPrivateKey(key)
	if err != nil {
		return nil, err
	}
	return &Key{key, pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der})}, nil
}

// NewCA makes a certificate authority that lasts ten years.
func NewCA(name string, now time.Time) (Pair, error) {
	return Pair{}.sign(&x509.Certificate{
		Subject:               pkix.Name{CommonName: name},
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
		BasicConstraintsValid: true,
		IsCA:                  true,
	}, now, caLifetime)
}

// Spec describes a certificate to issue.
type Spec struct {
	Name   string
	Groups []string
	// Hosts are the names and addresses of a server. A client has none.
	Hosts  []string
	Client bool
}

func (s Spec) template() *x509.Certificate {
	t := &x509.Certificate{
		Subject:               pkix.Name{CommonName: s.Name, Organization: s.Groups},
		KeyUsage:              x509.KeyUsageDigitalSignature,
		BasicConstraintsValid: true,
	}
	for _, host := range slices.Compact(slices.Sorted(slices.Values(s.Hosts))) {
		if addr, err := netip.ParseAddr(host); err == nil {
			t.IPAddresses = append(t.IPAddresses, net.IP(addr.AsSlice()))
		} else {
			t.DNSNames = append(t.DNSNames, host)
		}
	}
	if len(s.Hosts) > 0 {
		t.ExtKeyUsage = append(t.ExtKeyUsage, x509.ExtKeyUsageServerAuth)
	}
	if s.Client {
		t.ExtKeyUsage = append(t.ExtKeyUsage, x509.ExtKeyUsageClientAuth)
	}
	return t
}

// Request returns, in PEM, a client's request for a certificate for this key.
func (k *Key) Request(name string, groups ...string) ([]byte, error) {
	template := &x509.CertificateRequest{Subject: pkix.Name{CommonName: name, Organization: groups}}
	der, err := x509.CreateCertificateRequest(rand.Reader, template, k.Signer)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der}), err
}

// Issue makes a key and a certificate for it, which signs itself if p is zero.
func (p Pair) Issue(spec Spec, now time.Time, lifetime time.Duration) (Pair, error) {
	return p.sign(spec.template(), now, lifetime)
}

// sign issues from p, or self-signs if p is zero.
func (p Pair) sign(t *x509.Certificate, now time.Time, lifetime time.Duration) (Pair, error) {
	key, err := NewKey()
	if err != nil {
		return Pair{}, err
	}
	if p.Cert == nil {
		p = Pair{t, key}
	}
	// Backdating allows for a peer whose clock is behind.
	t.NotBefore, t.NotAfter = now.Add(-min(lifetime/100, 5*time.Minute)), now.Add(lifetime)
	der, err := x509.CreateCertificate(rand.Reader, t, p.Cert, key.Public(), p.Key.Signer)
	if err != nil {
		return Pair{}, fmt.Errorf("issuing a certificate for %s: %w", t.Subject.CommonName, err)
	}
	cert, err := x509.ParseCertificate(der)
	return Pair{cert, key}, err
}

// RenewalTime is when two thirds of a certificate's life are over.
func RenewalTime(cert *x509.Certificate) time.Time {
	return cert.NotBefore.Add(cert.NotAfter.Sub(cert.NotBefore) / 3 * 2)
}

// Serves reports whether cert, which was issued earlier, can still be used for spec.
func (p Pair) Serves(cert *x509.Certificate, spec Spec, now time.Time, lifetime time.Duration) bool {
	want := spec.template()
	return now.Before(RenewalTime(cert)) && !now.Before(cert.NotBefore) &&
		!cert.NotAfter.After(now.Add(lifetime+lifetime/10)) &&
		cert.Subject.CommonName == spec.Name && slices.Equal(cert.Subject.Organization, spec.Groups) &&
		slices.Equal(cert.DNSNames, want.DNSNames) &&
		slices.EqualFunc(cert.IPAddresses, want.IPAddresses, net.IP.Equal) &&
		slices.Equal(cert.ExtKeyUsage, want.ExtKeyUsage) && cert.CheckSignatureFrom(p.Cert) == nil
}
