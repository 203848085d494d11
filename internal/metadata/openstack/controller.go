package openstack

import (
	"nodeagent/internal/config/cloudconfig"
	"nodeagent/internal/metadata/cloud"
)

var global = cloudconfig.SectionID{Name: "Global"}

var controller = &cloud.Controller{
	Repository: "registry.k8s.io/provider-os/openstack-cloud-controller-manager",
	Tags: map[int]string{
		30: "v1.30.0", 31: "v1.31.1", 32: "v1.32.0", 33: "v1.33.0", 34: "v1.34.1", 35: "v1.35.0", 36: "v1.36.0",
		37: "v1.37.1",
	},
	Program: "openstack-cloud-controller-manager", Path: "/bin",
	Lacks: func(c cloud.Brief, sections cloudconfig.Sections) string {
		switch {
		case sections[global] == nil:
			return "OpenStack's controller needs a login; set OS_AUTH_URL, " +
				"OS_APPLICATION_CREDENTIAL_ID and OS_APPLICATION_CREDENTIAL_SECRET"
		case c.Routes && !sections[cloudconfig.SectionID{Name: "Route"}].Has("router-id"):
			return "OpenStack's controller makes no routes unless it is given the router; " +
				"set CLOUD_CONFIG+: {Route: {router-id: ID}}, or bring a network add-on with NETWORK_PROVIDER: cni"
		}
		return ""
	},
	Files: func(sections cloudconfig.Sections) (files []string) {
		for _, key := range []string{"ca-file", "cert-file", "key-file", "clouds-file"} {
			if sections[global].Has(key) {
				files = append(files, sections[global].Value(key))
			}
		}
		return files
	},
}
