// Package metadata reads instance metadata from a cloud or a directory.
// It retries nothing, as that is for its caller.
package metadata

import (
	"context"
	"net/netip"
	"net/url"

	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/metadata/clouds"
	"nodeagent/internal/metadata/openstack"
	"nodeagent/internal/sys/rootfs"
	"nodeagent/internal/text/problem"
)

// source is one cloud's metadata service. Each call is a single attempt.
type source interface {
	instance(ctx context.Context) (cloud.Instance, error)
	// get returns nil, and no error, for an item that is absent.
	get(ctx context.Context, item cloud.Item) ([]byte, error)
	// describe names an item as this cloud's users know it.
	describe(item cloud.Item) string
}

// watcher is a source that learns of changes without being polled.
type watcher interface {
	// watch keeps get's answers current until ctx ends, and calls changed.
	watch(ctx context.Context, changed func())
	// forget makes the next get ask the server.
	forget()
}

// explainer is a source that knows why an item may be absent.
type explainer interface {
	whyAbsent(ctx context.Context, item cloud.Item) string
}

// Options choose a source. They mirror the command line.
type Options struct {
	// Cloud is a cloud's name, or "auto".
	Cloud string
	URL   string
	Dir   string
	Root  rootfs.FS
}

// Client reads one source.
type Client struct {
	// Cloud is the cloud to write configuration for.
	Cloud cloud.Name

	source source
	wire   *wire
}

// Open picks the source. It sends nothing.
func Open(o Options) (*Client, error) {
	name, err := choose(o)
	if err != nil {
		return nil, err
	}
	c := &Client{Cloud: name}
	if o.Dir != "" && isDrive("", o.Dir) {
		d, err := readDrive("", o.Dir)
		if err != nil {
			return nil, problem.New(problem.Place{Name: "--metadata-dir"}, "%v", err)
		}
		return &Client{Cloud: openstack.Name, source: &openStack{drive: d}}, nil
	}
	if o.Dir != "" || name == cloud.None {
		if o.URL != "" && o.Dir == "" {
			return nil, problem.New(problem.Place{Name: "--metadata-url"}, "needs a cloud; give --cloud gce, aws or openstack")
		}
		c.source = directory{dir: o.Dir, root: o.Root}
		return c, nil
	}
	endpoint, err := parseEndpoint(o.URL)
	if err != nil {
		return nil, err
	}
	c.wire = newWire(endpoint)
	c.source = providerOf(name).open(c.wire, o)
	return c, nil
}

func parseEndpoint(text string) (*url.URL, error) {
	if text == "" {
		return nil, nil
	}
	u, err := url.Parse(text)
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Host == "" || len(u.Path) > 1 || u.RawQuery != "" || u.User != nil {
		return nil, problem.New(problem.Place{Name: "--metadata-url"}, "give only a scheme, host and port, such as http://[fd00:ec2::254]:80")
	}
	return u, nil
}

// Files reports whether metadata comes from files and not from a service.
func (c *Client) Files() bool { return c.wire == nil }

// Empty reports whether there is no source at all.
func (c *Client) Empty() bool {
	d, ok := c.source.(directory)
	return ok && d.dir == ""
}

// IsCurrent reports whether Get costs no request, so that its answer need not be kept.
func (c *Client) IsCurrent() bool {
	_, watches := c.source.(watcher)
	return watches || c.Files()
}

// Endpoint returns the address at which the service was reached, if it was.
func (c *Client) Endpoint() netip.AddrPort {
	if c.wire == nil {
		return netip.AddrPort{}
	}
	return c.wire.reached()
}

// DocumentName is what messages call the source's kube-env.
func (c *Client) DocumentName() string {
	if d, ok := c.source.(directory); ok {
		return d.documentName()
	}
	return clouds.Named(c.Cloud).Document
}

// Instance makes one attempt to read the machine's identity.
func (c *Client) Instance(ctx context.Context) (cloud.Instance, error) { return c.source.instance(ctx) }

// Get makes one attempt to read an item. It returns nil, and no error, only if
// the source has said that the item is absent. A problem.List is final.
func (c *Client) Get(ctx context.Context, item cloud.Item) ([]byte, error) {
	return c.source.get(ctx, item)
}

// Describe names an item as the cloud's users know it.
func (c *Client) Describe(item cloud.Item) string { return c.source.describe(item) }

// WhyAbsent says what the user can do about an item that does not appear.
func (c *Client) WhyAbsent(ctx context.Context, item cloud.Item) string {
	if e, ok := c.source.(explainer); ok {
		return "not there yet" + e.whyAbsent(ctx, item)
	}
	return "not there yet"
}

// Watch calls changed on news from a source that can push it, until ctx ends.
// For other sources it returns at once.
func (c *Client) Watch(ctx context.Context, changed func()) {
	if w, ok := c.source.(watcher); ok {
		w.watch(ctx, changed)
	}
}

// Forget drops what a watch has cached.
func (c *Client) Forget() {
	if w, ok := c.source.(watcher); ok {
		w.forget()
	}
}
