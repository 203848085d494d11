// Package service is what the clouds' sources share: the interfaces that they
// implement, the transport to a metadata service, and the machine's DMI.
package service

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/aws/smithy-go/encoding/httpbinding"

	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/sys/rootfs"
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

// BucketUser is a Source whose cloud has a Bucket among its traits.
type BucketUser interface {
	// AskBucket sends a request for SCHEME://BUCKET/OBJECT through client, with
	// the instance's identity. One with a body has its SHA-256 in the header ContentHash.
	AskBucket(client *http.Client, req *http.Request) (*http.Response, error)
}

// VolumeUser is a Source whose cloud has a VolumeName among its traits.
type VolumeUser interface {
	// AskToAttach asks the cloud's API, through client and with the instance's identity,
	// for a volume. It never takes one from another instance.
	AskToAttach(ctx context.Context, client *http.Client, volume string) (*http.Response, error)
}

// ContentHash is the header in which AskBucket is given a body's SHA-256, in hex.
const ContentHash = "X-Content-Sha256"

// Retarget returns a copy of a request that goes to an object store over HTTPS. Only a listing keeps its query.
func Retarget(req *http.Request, host, path string) *http.Request {
	to := &url.URL{Scheme: "https", Host: host, Path: path, RawPath: httpbinding.EscapePath(path, false)}
	if req.URL.Path == "/" {
		to.RawQuery = req.URL.RawQuery
	}
	req = req.Clone(req.Context())
	req.Host, req.URL = host, to
	req.Header.Del(ContentHash)
	return req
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
