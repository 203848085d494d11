package pki

import (
	"bytes"
	"cmp"
	"crypto/aes"
	modes "crypto/cipher"
	"encoding/base64"
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/crypto/nacl/secretbox"
)

// Sample is a value as the API server has stored it in etcd.
type Sample struct {
	Resource, Key string
	// by is the cipher, without its secret. body is the part of the value after the cipher's name.
	by   cipher
	body []byte
}

// Encrypted reports whether the value is not plain text.
func (s Sample) Encrypted() bool { return s.by != cipher{} }

func (s Sample) String() string { return fmt.Sprintf("%s, which is stored with %s", s.Key, s.by) }

// Samples holds one value for each combination of resource and cipher.
type Samples map[string]Sample

// folders are the places in etcd that are not named for their resource.
var folders = map[string]string{
	"nodes": "minions", "services": "services/specs", "endpoints": "services/endpoints",
	"ingresses": "ingress", "replicationcontrollers": "controllers",
}

// Folders returns where a listed resource may be, below the API server's prefix.
func Folders(resource string) []string {
	name, group, _ := strings.Cut(resource, ".")
	if name == "*" {
		return []string{"/"}
	}
	return []string{"/" + cmp.Or(folders[name], name) + "/", "/" + group + "/" + name + "/"}
}

func resourceOf(path string) string {
	for resource, folder := range folders {
		if strings.HasPrefix(path, folder+"/") {
			return resource
		}
	}
	first, rest, _ := strings.Cut(path, "/")
	if name, _, _ := strings.Cut(rest, "/"); strings.Contains(first, ".") { // it is a group
		return name + "." + first
	}
	return first
}

// Add keeps a value if the API server wrote it, and it is the first for its resource and cipher.
func (all Samples) Add(prefix, key string, value []byte) {
	path, ok := strings.CutPrefix(key, strings.TrimSuffix(prefix, "/")+"/")
	s := Sample{Resource: resourceOf(path), Key: key}
	// k8s:enc:PROVIDER:VERSION:NAME:BODY
	if bytes.HasPrefix(value, []byte("k8s:enc:")) {
		if parts := bytes.SplitN(value, []byte(":"), 6); len(parts) == 6 {
			s.by, s.body = cipher{provider: string(parts[2]), name: string(parts[4])}, parts[5]
		}
	}
	kind := s.Resource + " " + s.by.provider + " " + s.by.name
	if _, seen := all[kind]; ok && !seen {
		s.body = bytes.Clone(s.body)
		all[kind] = s
	}
}

// Find returns a sample that matches a predicate. The choice is deterministic.
func (all Samples) Find(is func(Sample) bool) (Sample, bool) {
	for _, kind := range slices.Sorted(maps.Keys(all)) {
		if is(all[kind]) {
			return all[kind], true
		}
	}
	return Sample{}, false
}

// Opens reports whether an API server with this configuration could decrypt a value. A KMS plugin cannot be called from
// here, so only its name is compared.
func (e *Encryption) Opens(s Sample) bool {
	return slices.ContainsFunc(e.ciphersFor(s.Resource), func(c cipher) bool {
		return c.provider == s.by.provider && c.name == s.by.name && (c.secret == "" || c.decrypts(s))
	})
}

func (c cipher) decrypts(s Sample) bool {
	secret, _ := base64.StdEncoding.DecodeString(c.secret) // ParseEncryption has checked it, and its size
	block, err := aes.NewCipher(secret)
	const boxNonce = 24
	switch {
	case err != nil || len(s.body) < 2*aes.BlockSize:
		return false
	case c.provider == "secretbox":
		_, ok := secretbox.Open(nil, s.body[boxNonce:], (*[boxNonce]byte)(s.body), (*[32]byte)(secret))
		return ok
	case c.provider == "aesgcm":
		gcm, _ := modes.NewGCMWithRandomNonce(block) // it fails only for another block cipher
		_, err := gcm.Open(nil, nil, s.body, []byte(s.Key))
		return err == nil
	}
	// aescbc has no checksum, but an object begins as protobuf or as JSON.
	plain := make([]byte, aes.BlockSize)
	modes.NewCBCDecrypter(block, s.body[:aes.BlockSize]).CryptBlocks(plain, s.body[aes.BlockSize:2*aes.BlockSize])
	return bytes.HasPrefix(plain, []byte("k8s\x00")) || bytes.HasPrefix(plain, []byte(`{"`))
}
