package cloudconfig

import (
	"nodeagent/internal/config/kubeenv"
	"nodeagent/internal/text/problem"
)

var gce = &format{
	path:      "/etc/gce.conf",
	secretKey: "cloud.config",
	keys: map[string]map[string]kind{"global": section(
		group{anyText, `project-id network-project-id network-name subnetwork-name secondary-range-name
			node-instance-prefix local-zone api-endpoint container-api-endpoint token-url token-body`},
		group{textList, "node-tags alpha-features"},
		group{boolean, "regional multizone"},
		group{oneOf("IPV4", "IPV6", "IPV4_IPV6"), "stack-type"},
	)},
	sources: []source{
		{"PROJECT_ID", "global", "project-id", "The GCE project, for gce.conf."},
		{"NETWORK_PROJECT_ID", "global", "network-project-id", "The project that owns a shared network, for gce.conf."},
		{"NODE_NETWORK", "global", "network-name", "The nodes' network, for gce.conf."},
		{"NODE_SUBNETWORK", "global", "subnetwork-name", "The nodes' subnetwork, for gce.conf."},
		{"NODE_INSTANCE_PREFIX", "global", "node-instance-prefix", "How the names of the nodes' instances start."},
		{"NODE_TAGS", "global", "node-tags", "The nodes' network tags, for gce.conf. The default is NODE_INSTANCE_PREFIX."},
		{"MULTIZONE", "global", "multizone", "Whether the cloud controller manages every zone of the region."},
		{"TOKEN_URL", "global", "token-url", "Where the GCE cloud controller gets tokens, in place of the metadata service."},
		{"TOKEN_BODY", "global", "token-body", "The request that is sent to TOKEN_URL."},
	},
}

func fromGCE(vars kubeenv.Vars, problems *problem.List) *config {
	c := fromVariables(gce, vars, problems)
	id := sectionID{name: "global"}
	if prefix := c.sections[id]["node-instance-prefix"]; !c.sections[id].has("node-tags") {
		c.set(prefix.at, id, "node-tags", prefix.values)
	}
	return c
}
