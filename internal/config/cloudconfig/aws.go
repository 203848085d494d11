package cloudconfig

import (
	"cmp"
	"maps"
	"slices"
)

var aws = &format{
	path:      "/etc/aws.conf",
	secretKey: "aws.conf",
	named:     "ServiceOverride",
	check:     checkServiceOverrides,
	keys: map[string]map[string]kind{
		"Global": section(
			group{anyText, `Region Zone VPC SubnetID RouteTableID RoleARN SourceARN KubernetesClusterID KubernetesClusterTag
				ElbSecurityGroup ClusterServiceSharedLoadBalancerHealthProbePath SupportedTopologyInstanceTypePattern`},
			group{boolean, "DisableSecurityGroupIngress"},
			group{count, "ClusterServiceSharedLoadBalancerHealthProbePort"},
			group{oneOf("ipv4", "ipv6").repeated(), "NodeIPFamilies"},
			group{oneOf("Shared", "ServiceNodePort"), "ClusterServiceLoadBalancerHealthProbeMode"},
		),
		"ServiceOverride": section(group{anyText, "Service Region URL SigningRegion SigningMethod SigningName"}),
	},
}

func checkServiceOverrides(c *config) {
	seen := map[[2]string]bool{}
	for _, id := range slices.SortedFunc(maps.Keys(c.sections), func(a, b sectionID) int { return cmp.Compare(a.label, b.label) }) {
		if id.name != c.named {
			continue
		}
		keys := c.sections[id]
		if keys.count("Service", "Region", "URL", "SigningRegion") < 4 {
			c.problems.Errorf(keys.place(), "the ServiceOverride %.80q needs all of Service, Region, URL and SigningRegion", id.label)
			continue
		}
		target := [2]string{keys.value("Service"), keys.value("Region")}
		if seen[target] {
			c.problems.Errorf(keys.place(), "the ServiceOverride %.80q repeats another's Service and Region; keep one", id.label)
		}
		seen[target] = true
	}
}
