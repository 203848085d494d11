// Package service is what the clouds' sources share: the interfaces that they
// implement, the transport to a metadata service, and the machine's DMI.
package service

import (
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"strings"

	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/metadata/cloud"
)

// Provider finds and opens one cloud's source.
type Provider struct {
	Name   cloud.Name
	Detect func(DMI) bool
	// Open sends nothing.
	Open func(*Wire, rootfs.FS) Source
	// OpenDir, if it is set, reads a --metadata-dir that is laid out in the
	// cloud's own way. It returns nil for any other directory.
	OpenDir func(dir string) (Source, error)
}

// Source is one cloud's metadata service. Each call is a single attempt.
type Source interface {
	Instance(ctx context.Context) (cloud.Instance, error)
	// Get returns nil, and no error, for an item that is absent.
	Get(ctx context.Context, item cloud.Item) ([]byte, error)
	// Describe names an item as this cloud's users know it.
	Describe(item cloud.Item) string
}

// Watcher is a Source that learns of changes without being polled.
type Watcher interface {
	// Watch keeps Get's answers current until ctx ends, and calls changed.
	Watch(ctx context.Context, changed func())
	// Forget makes the next Get ask the server.
	Forget()
}

// Explainer is a Source that knows why an item may be absent.
type Explainer interface {
	// WhyAbsent returns a clause that starts with "; ", or "".
	WhyAbsent(ctx context.Context, item cloud.Item) string
}

// Publisher is a Source that can show a line outside the VM.
type Publisher interface {
	Publish(ctx context.Context, line string) error
}

// Identity is a Source that has credentials for its cloud's APIs. The methods that return them differ by cloud, so
// each package under internal/cloud extends this interface with the ones that it needs.
type Identity interface {
	Cloud() cloud.Name
}

// DecodeJSON decodes a document that must be there. A nil body is an absent one.
func DecodeJSON(name string, body []byte, into any) error {
	name, _, _ = strings.Cut(name, "?")
	if body == nil {
		return fmt.Errorf("%s: 404 Not Found", name)
	}
	if err := json.Unmarshal(body, into); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// ProviderID joins the parts of a Node's providerID. It is empty if one is not known.
func ProviderID(prefix string, parts ...string) string {
	var escaped []string
	for _, part := range parts {
		part = strings.TrimSpace(part)
		if part == "" {
			return ""
		}
		escaped = append(escaped, url.PathEscape(part))
	}
	return prefix + strings.Join(escaped, "/")
}
