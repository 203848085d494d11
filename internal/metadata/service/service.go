// Package service is what the clouds' sources share: the interfaces that they
// implement, the transport to a metadata service, and the machine's DMI.
package service

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	"github.com/aws/smithy-go/encoding/httpbinding"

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

// Attestor is a Source whose cloud has an Identity among its traits. A node gives evidence, and a master checks it.
type Attestor interface {
	// Attestation returns a short-lived proof of who the instance is, which is of no use with another binding.
	Attestation(ctx context.Context, binding string) ([]byte, error)
	// Attest says whose evidence it is, which must be a VM in this one's account or project.
	// Any error but a cloud.Refusal is an outage. It uses none of the account's quota.
	Attest(ctx context.Context, client *http.Client, evidence []byte, binding string) (cloud.Caller, error)
	// Find asks the cloud's API about up to Batch VMs, and answers in their order.
	Find(ctx context.Context, client *http.Client, providerIDs []string) []cloud.Found
	// Batch is how many VMs may be asked about five times a second, with quota to spare.
	Batch() int
}

// ReadReply returns the status and body of an API's reply to a request.
func ReadReply(client *http.Client, req *http.Request) (int, []byte, error) {
	resp, err := client.Do(req)
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		return 0, nil, fmt.Errorf("%s: %w", req.URL.Host, wrapped.Err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, 16<<20))
	return resp.StatusCode, body, err
}

// Addresses returns those of some texts that are any.
func Addresses(texts ...string) []netip.Addr {
	var all []netip.Addr
	for _, text := range texts {
		if addr, err := netip.ParseAddr(text); err == nil {
			all = append(all, addr)
		}
	}
	return all
}

// ContentHash is the header in which AskBucket is given a body's SHA-256, in hex.
const ContentHash = "X-Content-Sha256"

// WantedVersion is the header in which it is given the query for a version of an object.
const WantedVersion = "X-Wanted-Version"

// Retarget returns a copy of a request that goes to an object store over HTTPS.
// Only a listing keeps its query. An object's request asks for the version in the header WantedVersion, if it has that.
func Retarget(req *http.Request, host, path string) *http.Request {
	to := &url.URL{Scheme: "https", Host: host, Path: path, RawPath: httpbinding.EscapePath(path, false)}
	to.RawQuery = req.Header.Get(WantedVersion)
	if req.URL.Path == "/" {
		to.RawQuery = req.URL.RawQuery
	}
	req = req.Clone(req.Context())
	req.Host, req.URL = host, to
	req.Header.Del(ContentHash)
	req.Header.Del(WantedVersion)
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

// ErrNotOurs is in an answer that the cloud was not asked for.
var ErrNotOurs = errors.New("names no VM where the masters are")

// NotOurs is Find's error for a VM that the masters cannot ask about.
func NotOurs(providerID string) error {
	return fmt.Errorf("the providerID %.120q %w", providerID, ErrNotOurs)
}
