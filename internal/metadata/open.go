package metadata

import (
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

// Reopen returns the service that an input was read from, or an empty source if the input came from files.
func Reopen(input cloud.Input, root rootfs.FS) *Client {
	if !input.Endpoint.Address.IsValid() {
		return &Client{Cloud: cloud.None, source: directory{root: root}}
	}
	return At(input.Cloud, input.Endpoint, root)
}

// At returns a cloud's service at an endpoint, or at its usual address if the endpoint is zero.
// It returns an empty source for an unknown cloud, and sends nothing.
func At(name cloud.Name, at cloud.Endpoint, root rootfs.FS) *Client {
	provider := providerOf(name)
	endpoint, err := parseEndpoint(at.URL)
	if provider == nil || err != nil {
		return &Client{Cloud: cloud.None, source: directory{root: root}}
	}
	if endpoint == nil && at.Address.IsValid() {
		endpoint = &url.URL{Scheme: "http", Host: at.Address.String()}
	}
	wire := service.NewWire(endpoint)
	return &Client{Cloud: name, source: provider.Open(wire, root), wire: wire}
}

// openDir reads a directory. If it has the layout of a cloud, that cloud overrides --cloud.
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
