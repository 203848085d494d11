package metadata

import (
	"net/url"
	"slices"
	"strings"

	"nodeagent/internal/metadata/aws"
	"nodeagent/internal/metadata/cloud"
	gcetraits "nodeagent/internal/metadata/gce"
	"nodeagent/internal/metadata/openstack"
	"nodeagent/internal/sys/rootfs"
	"nodeagent/internal/text/pattern"
	"nodeagent/internal/text/problem"
)

// provider is one cloud that the agent can boot on.
type provider struct {
	name   cloud.Name
	detect func(dmi) bool
	open   func(*wire, Options) source
}

// providers is in the order of detection. OpenStack precedes AWS because it
// imitates EC2, and its random UUIDs sometimes look like EC2's.
var providers = []provider{
	{gcetraits.Name, isGCE, newGCE},
	{openstack.Name, isOpenStack, newOpenStack},
	{aws.Name, isAWS, newAWS},
}

func providerOf(name cloud.Name) *provider {
	if i := slices.IndexFunc(providers, func(p provider) bool { return p.name == name }); i >= 0 {
		return &providers[i]
	}
	return nil
}

// providerID is empty if a part of it is not known.
func providerID(prefix string, parts ...string) string {
	for i := range parts {
		if parts[i] = strings.TrimSpace(parts[i]); parts[i] == "" {
			return ""
		}
		parts[i] = url.PathEscape(parts[i])
	}
	return prefix + strings.Join(parts, "/")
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
		choices = append(choices, string(p.name))
	}
	return "", problem.New(problem.Place{Name: "--cloud"}, "%q is not one of %s and none", text, strings.Join(choices, ", "))
}

func choose(o Options) (cloud.Name, error) {
	name, err := ParseCloud(o.Cloud)
	switch {
	case err != nil || name != "":
		return name, err
	case o.Dir != "":
		return cloud.None, nil
	}
	facts := dmi{o.Root}
	for _, p := range providers {
		if p.detect(facts) {
			return p.name, nil
		}
	}
	return "", problem.New(problem.Place{}, "DMI names no known cloud (vendor %q, product %q); give --cloud, or --metadata-dir",
		facts.get("sys_vendor"), facts.get("product_name"))
}

// dmi reads what the firmware says about the machine.
type dmi struct{ root rootfs.FS }

func (d dmi) get(field string) string { return d.read("/sys/class/dmi/id/" + field) }

func (d dmi) read(path string) string {
	data, _ := d.root.ReadFile(path) // what cannot be read names no cloud
	return strings.TrimSpace(string(data))
}

func isGCE(d dmi) bool {
	return slices.Contains([]string{"Google Compute Engine", "Google"}, d.get("product_name")) ||
		strings.HasPrefix(d.get("product_serial"), "GoogleCloud-")
}

var ec2UUID = pattern.Lazy(`(?i)^(ec2|[0-9a-f]{4}2[0-9a-f]ec-)`)

func isAWS(d dmi) bool {
	vendor := d.get("sys_vendor")
	if slices.Contains([]string{vendor, d.get("bios_vendor"), d.get("board_vendor")}, "Amazon EC2") ||
		strings.HasSuffix(d.get("bios_version"), ".amazon") || strings.HasPrefix(d.read("/sys/hypervisor/uuid"), "ec2") {
		return true
	}
	// One random UUID in 2048 passes this test, so it counts only where no
	// other vendor is named.
	return (vendor == "" || vendor == "Xen") && ec2UUID().MatchString(d.get("product_uuid"))
}
