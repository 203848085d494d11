package aws

import (
	"cmp"
	"maps"
	"slices"

	"nodeagent/internal/config/cloudconfig"
	"nodeagent/internal/text/problem"
)

var config = &cloudconfig.Format{
	Cloud:     "AWS",
	Path:      "/etc/aws.conf",
	SecretKey: "aws.conf",
	Labelled:  "ServiceOverride",
	Check:     checkServiceOverrides,
	Sections: map[string]cloudconfig.Keys{
		"Global": cloudconfig.Join(
			cloudconfig.Text.Keys(`Region Zone VPC SubnetID RouteTableID RoleARN SourceARN
				KubernetesClusterID KubernetesClusterTag ElbSecurityGroup
				ClusterServiceSharedLoadBalancerHealthProbePath SupportedTopologyInstanceTypePattern`),
			cloudconfig.Boolean.Keys("DisableSecurityGroupIngress"),
			cloudconfig.Count.Keys("ClusterServiceSharedLoadBalancerHealthProbePort"),
			cloudconfig.OneOf("ipv4", "ipv6").Repeated().Keys("NodeIPFamilies"),
			cloudconfig.OneOf("Managed").Keys("NLBSecurityGroupMode"),
			cloudconfig.OneOf("Shared", "ServiceNodePort").Keys("ClusterServiceLoadBalancerHealthProbeMode"),
		),
		"ServiceOverride": cloudconfig.Text.Keys("Service Region URL SigningRegion SigningMethod SigningName"),
	},
}

func checkServiceOverrides(sections cloudconfig.Sections, problems *problem.List) {
	byLabel := func(a, b cloudconfig.SectionID) int { return cmp.Compare(a.Label, b.Label) }
	seen := map[[2]string]bool{}
	for _, id := range slices.SortedFunc(maps.Keys(sections), byLabel) {
		if id.Name != "ServiceOverride" {
			continue
		}
		keys := sections[id]
		if keys.Count("Service", "Region", "URL", "SigningRegion") < 4 {
			problems.Errorf(keys.Place(),
				"the ServiceOverride %.80q needs all of Service, Region, URL and SigningRegion", id.Label)
			continue
		}
		target := [2]string{keys.Value("Service"), keys.Value("Region")}
		if seen[target] {
			problems.Errorf(keys.Place(),
				"the ServiceOverride %.80q repeats another's Service and Region; keep one", id.Label)
		}
		seen[target] = true
	}
}
