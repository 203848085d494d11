package gce

import "nodeagent/internal/config/cloudconfig"

var config = &cloudconfig.Format{
	Cloud:     "GCE",
	Path:      "/etc/gce.conf",
	SecretKey: "cloud.config",
	Sections: map[string]cloudconfig.Keys{"global": cloudconfig.Join(
		cloudconfig.Text.Keys(`project-id network-project-id network-name subnetwork-name
			secondary-range-name node-instance-prefix local-zone api-endpoint container-api-endpoint
			token-url token-body`),
		cloudconfig.Text.Repeated().Keys("node-tags alpha-features"),
		cloudconfig.Boolean.Keys("regional multizone"),
		cloudconfig.OneOf("IPV4", "IPV6", "IPV4_IPV6").Keys("stack-type"),
	)},
	Variables: []cloudconfig.Variable{
		{Name: "PROJECT_ID", Section: "global", Key: "project-id", Doc: "The GCE project, for gce.conf."},
		{Name: "NETWORK_PROJECT_ID", Section: "global", Key: "network-project-id",
			Doc: "The project that owns a shared network, for gce.conf."},
		{Name: "NODE_NETWORK", Section: "global", Key: "network-name", Doc: "The nodes' network, for gce.conf."},
		{Name: "NODE_SUBNETWORK", Section: "global", Key: "subnetwork-name",
			Doc: "The nodes' subnetwork, for gce.conf."},
		{Name: "NODE_INSTANCE_PREFIX", Section: "global", Key: "node-instance-prefix",
			Doc: "How the names of the nodes' instances start."},
		{Name: "NODE_TAGS", Section: "global", Key: "node-tags", DefaultKey: "node-instance-prefix",
			Doc: "The nodes' network tags, for gce.conf. The default is NODE_INSTANCE_PREFIX."},
		{Name: "MULTIZONE", Section: "global", Key: "multizone",
			Doc: "Whether the cloud controller manages every zone of the region."},
		{Name: "TOKEN_URL", Section: "global", Key: "token-url",
			Doc: "Where the GCE cloud controller gets tokens, in place of the metadata service."},
		{Name: "TOKEN_BODY", Section: "global", Key: "token-body", Secret: true, Multiline: true,
			Doc: "The request that is sent to TOKEN_URL."},
	},
}
