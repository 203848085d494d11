package metadata

import (
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/metadata/clouds"
	"nodeagent/internal/metadata/service"
	"nodeagent/internal/text/problem"
)

// Options choose a source. They mirror the command line.
type Options struct {
	// Cloud is a cloud's name, or "auto".
	Cloud string
	URL   string
	Dir   string
	Root  rootfs.FS
}

// Open picks the source. It sends nothing.
func Open(o Options) (*Client, error) {
	name, err := choose(o)
	switch {
	case err != nil:
		return nil, err
	case o.Dir != "":
		return openDir(name, o)
	case name == cloud.None && o.URL != "":
		return nil, problem.New(problem.Place{Name: "--metadata-url"},
			"needs a cloud; give --cloud %s", problem.Choices(clouds.Names()))
	case name == cloud.None:
		return &Client{Cloud: name, source: directory{root: o.Root}}, nil
	}
	endpoint, err := parseEndpoint(o.URL)
	if err != nil {
		return nil, err
	}
	wire := service.NewWire(endpoint)
	return &Client{Cloud: name, source: providerOf(name).Open(wire, o.Root), wire: wire}, nil
}

// Reopen returns the service that a snapshot was read from, or no source if that was none.
func Reopen(snap cloud.Input, root rootfs.FS) *Client {
	provider := providerOf(snap.Cloud)
	if provider == nil || !snap.Endpoint.IsValid() {
		return &Client{Cloud: cloud.None, source: directory{root: root}}
	}
	wire := service.NewWire(&url.URL{Scheme: "http", Host: snap.Endpoint.String()})
	return &Client{Cloud: snap.Cloud, source: provider.Open(wire, root), wire: wire}
}

// Attestor proves and checks who a VM is.
type Attestor struct {
	service.Attestor
	wire *service.Wire
}

// OpenAttestor returns a cloud's, whose metadata service is at an address or else at its usual one. It sends nothing.
func OpenAttestor(name cloud.Name, at netip.AddrPort) (Attestor, error) {
	var endpoint *url.URL
	if at.IsValid() {
		endpoint = &url.URL{Scheme: "http", Host: at.String()}
	}
	w := Attestor{wire: service.NewWire(endpoint)}
	if provider := providerOf(name); provider != nil {
		w.Attestor, _ = provider.Open(w.wire, "").(service.Attestor)
	}
	if w.Attestor == nil {
		return w, fmt.Errorf("on %s a VM cannot prove who it is", name)
	}
	return w, nil
}

// Close drops the connections.
func (w Attestor) Close() { (&http.Client{Transport: w.wire.Next}).CloseIdleConnections() }

// openDir takes a directory that is laid out as a cloud's for that cloud, whatever --cloud says.
func openDir(name cloud.Name, o Options) (*Client, error) {
	for _, p := range providers {
		if p.OpenDir == nil {
			continue
		}
		source, err := p.OpenDir(o.Dir)
		if err != nil {
			return nil, problem.New(problem.Place{Name: "--metadata-dir"}, "%v", err)
		}
		if source != nil {
			return &Client{Cloud: p.Name, source: source}, nil
		}
	}
	return &Client{Cloud: name, source: directory{dir: o.Dir, root: o.Root}}, nil
}

func parseEndpoint(text string) (*url.URL, error) {
	if text == "" {
		return nil, nil
	}
	u, err := url.Parse(text)
	isHTTP := err == nil && (u.Scheme == "http" || u.Scheme == "https")
	if !isHTTP || u.Host == "" || len(u.Path) > 1 || u.RawQuery != "" || u.User != nil {
		return nil, problem.New(problem.Place{Name: "--metadata-url"},
			"give only a scheme, host and port, such as http://[fd00:ec2::254]:80")
	}
	return u, nil
}

func providerOf(name cloud.Name) *service.Provider {
	if i := slices.IndexFunc(providers, func(p service.Provider) bool { return p.Name == name }); i >= 0 {
		return &providers[i]
	}
	return nil
}

// ParseCloud checks the value of --cloud. It gives "" for auto.
func ParseCloud(text string) (cloud.Name, error) {
	switch name := cloud.Name(strings.ToLower(text)); {
	case name == "" || name == "auto":
		return "", nil
	case name == cloud.None || providerOf(name) != nil:
		return name, nil
	}
	choices := []string{"auto"}
	for _, p := range providers {
		choices = append(choices, string(p.Name))
	}
	return "", problem.New(problem.Place{Name: "--cloud"},
		"%q is not one of %s and none", text, strings.Join(choices, ", "))
}

func choose(o Options) (cloud.Name, error) {
	name, err := ParseCloud(o.Cloud)
	switch {
	case err != nil || name != "":
		return name, err
	case o.Dir != "":
		return cloud.None, nil
	}
	dmi := service.DMI{Root: o.Root}
	for _, p := range providers {
		if p.Detect(dmi) {
			return p.Name, nil
		}
	}
	return "", problem.New(problem.Place{},
		"DMI names no known cloud (vendor %q, product %q); give --cloud, or --metadata-dir",
		dmi.Get("sys_vendor"), dmi.Get("product_name"))
}
