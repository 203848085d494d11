package pki

import (
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"

	"nodeagent/internal/config/kubeenv"
	"nodeagent/internal/text/tree"
	"nodeagent/internal/text/yamltext"
)

// Encryption is the API server's configuration for encrypting data at rest.
type Encryption struct {
	// Text is the file.
	Text []byte
	doc  tree.Tree
}

// NewEncryption makes a key, and a configuration that encrypts Secrets with it.
func NewEncryption() *Encryption {
	secret := make([]byte, 32)
	rand.Read(secret)
	key := tree.Tree{"name": "key1", "secret": base64.StdEncoding.EncodeToString(secret)}
	return encryptionFrom(tree.Tree{"resources": []any{tree.Tree{
		"resources": []any{"secrets"},
		"providers": []any{tree.Tree{"secretbox": tree.Tree{"keys": []any{key}}}, tree.Tree{"identity": tree.Tree{}}},
	}}})
}

func encryptionFrom(doc tree.Tree) *Encryption {
	doc["apiVersion"], doc["kind"] = "apiserver.config.k8s.io/v1", "EncryptionConfiguration"
	return &Encryption{yamltext.Marshal(doc), doc}
}

// ParseEncryption reads the file, or base64 of it. Its errors quote no key.
func ParseEncryption(text []byte) (*Encryption, error) {
	if plain, ok := kubeenv.Unbase64(text); ok {
		text = plain
	}
	roots, fault := yamltext.Parse(text)
	if fault != nil || len(roots) != 1 {
		return nil, errors.New("not YAML; give an EncryptionConfiguration, or base64 of one")
	}
	doc, _ := yamltext.Value(roots[0]).(tree.Tree)
	e := &Encryption{text, doc}
	switch doc["kind"] {
	case "EncryptionConfiguration":
	case "EncryptionConfig": // its name until 1.13
		e = encryptionFrom(doc)
	default:
		return nil, errors.New("its kind is not EncryptionConfiguration")
	}
	if len(e.providers()) == 0 {
		return nil, errors.New("it names no provider")
	}
	return e, e.checkKeys()
}

func (e *Encryption) providers() []tree.Tree {
	var all []tree.Tree
	for _, resource := range tree.Items(e.doc, "resources") {
		all = append(all, tree.Items(resource, "providers")...)
	}
	return all
}

var keySizes = map[string][]int{"secretbox": {32}, "aescbc": {16, 24, 32}, "aesgcm": {16, 24, 32}}

func (e *Encryption) checkKeys() error {
	for _, provider := range e.providers() {
		for kind, sizes := range keySizes {
			for _, key := range tree.Items(provider, kind, "keys") {
				secret, err := base64.StdEncoding.DecodeString(tree.Get[string](key, "secret"))
				if err != nil || !slices.Contains(sizes, len(secret)) {
					return fmt.Errorf("the %s key %q must be base64 of %v bytes",
						kind, tree.Get[string](key, "name"), sizes)
				}
			}
		}
	}
	return nil
}

// keysOf identifies what a provider can decrypt.
func keysOf(provider tree.Tree) []string {
	var ids []string
	for kind := range keySizes {
		for _, key := range tree.Items(provider, kind, "keys") {
			ids = append(ids, fmt.Sprint(kind, key))
		}
	}
	if name := tree.Get[string](provider, "kms", "name"); name != "" {
		ids = append(ids, "kms "+name)
	}
	return ids
}

func (e *Encryption) keys() map[string]bool {
	set := map[string]bool{}
	for _, provider := range e.providers() {
		for _, id := range keysOf(provider) {
			set[id] = true
		}
	}
	return set
}

// Strands reports whether e holds none of the keys that old had, so that
// nothing which old encrypted can be read.
func (e *Encryption) Strands(old *Encryption) bool {
	have, had := e.keys(), old.keys()
	for id := range had {
		if have[id] {
			return false
		}
	}
	return len(had) > 0
}

// Keeping returns e with the keys of other that it lacks, for reading only.
func (e *Encryption) Keeping(other *Encryption) *Encryption {
	have := e.keys()
	var extra []any
	for _, provider := range other.providers() {
		if slices.ContainsFunc(keysOf(provider), func(id string) bool { return !have[id] }) {
			extra = append(extra, provider)
		}
	}
	if len(extra) == 0 {
		return e
	}
	var resources []any
	for _, r := range tree.Items(e.doc, "resources") {
		providers := slices.Concat(tree.Get[[]any](r, "providers"), extra)
		resources = append(resources, tree.Tree{"resources": r["resources"], "providers": providers})
	}
	return encryptionFrom(tree.Tree{"resources": resources})
}
