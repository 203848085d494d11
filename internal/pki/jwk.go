package pki

import (
	"crypto/ecdsa"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"math/big"
)

// JWK returns a key of ParsePublicKeys as RFC 7517 has it, under the ID that the API server puts in its tokens.
func JWK(publicPEM string) (map[string]string, error) {
	block, _ := pem.Decode([]byte(publicPEM))
	if block == nil {
		return nil, errors.New("not PEM")
	}
	public, err := x509.ParsePKIXPublicKey(block.Bytes)
	encode, id := base64.RawURLEncoding.EncodeToString, sha256.Sum256(block.Bytes)
	jwk := map[string]string{"use": "sig", "kid": encode(id[:])}
	switch key := public.(type) {
	case *rsa.PublicKey:
		jwk["kty"], jwk["alg"] = "RSA", "RS256"
		jwk["n"], jwk["e"] = encode(key.N.Bytes()), encode(big.NewInt(int64(key.E)).Bytes())
	case *ecdsa.PublicKey:
		point, err := key.Bytes()
		if err != nil {
			return nil, err
		}
		curve, size := key.Params().Name, len(point)/2
		jwk["kty"], jwk["crv"] = "EC", curve
		jwk["alg"] = map[string]string{"P-256": "ES256", "P-384": "ES384", "P-521": "ES512"}[curve]
		jwk["x"], jwk["y"] = encode(point[1:1+size]), encode(point[1+size:])
	}
	return jwk, err
}
