package pki

import (
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"

	"nodeagent/internal/text/pattern"
)

// Pin returns the hash of a certificate's public key, as kubeadm writes it.
func Pin(cert *x509.Certificate) string {
	return fmt.Sprintf("sha256:%x", sha256.Sum256(cert.RawSubjectPublicKeyInfo))
}

var pinText = pattern.Lazy(`^(?:sha256:)?([0-9a-f]{64})$`)

// ParsePin reads what Pin writes.
func ParsePin(s string) (string, error) {
	m := pinText().FindStringSubmatch(strings.ToLower(s))
	if m == nil {
		return "", errors.New("not a pin, which is sha256: and 64 hex digits; " +
			"give what follows --discovery-token-ca-cert-hash")
	}
	return "sha256:" + m[1], nil
}

// Pinned returns the certificates that one of the pins names.
func (c Certs) Pinned(pins []string) Certs {
	unpinned := func(cert *x509.Certificate) bool { return !slices.Contains(pins, Pin(cert)) }
	return slices.DeleteFunc(slices.Clone(c), unpinned)
}
