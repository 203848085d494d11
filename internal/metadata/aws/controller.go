package aws

import (
	"nodeagent/internal/config/cloudconfig"
	"nodeagent/internal/metadata/cloud"
)

var controller = &cloud.Controller{
	Repository: "registry.k8s.io/provider-aws/cloud-controller-manager",
	Tags: map[int]string{
		30: "v1.30.8", 31: "v1.31.5", 32: "v1.32.1", 33: "v1.33.0", 34: "v1.34.0", 35: "v1.35.2", 36: "v1.36.1",
		37: "v1.37.1",
	},
	Defaults: func(c cloud.Brief) (defaults []cloudconfig.Default) {
		if c.Deployed && c.Named { // else it goes by the tag of its own instance
			defaults = append(defaults, cloudconfig.Default{
				Section: "Global", Key: "KubernetesClusterID", Values: []string{c.Name}, Unless: "KubernetesClusterTag",
			})
		}
		// It leaves a Node tainted whose kubelet has an address of a family that is not listed.
		if c.IPv6 {
			families := []string{"ipv6"}
			if c.IPv4 {
				families = []string{"ipv4", "ipv6"}
			}
			defaults = append(defaults, cloudconfig.Default{Section: "Global", Key: "NodeIPFamilies", Values: families})
		}
		return defaults
	},
}
